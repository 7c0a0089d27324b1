CREATE TABLE payments (
    id      uuid PRIMARY KEY,
    amount  numeric(30, 10) NOT NULL,
    details jsonb NOT NULL,
    tags    text[] NOT NULL,
    paid_at timestamptz NOT NULL
);
