-- The application's tables. None has a constraint that would stop a second effect.
CREATE SCHEMA chaos;

CREATE TABLE chaos.accounts (id integer PRIMARY KEY, balance bigint NOT NULL);

-- Written in the transaction that enqueues the job.
CREATE TABLE chaos.orders (
    batch      bigint NOT NULL,
    ref        bigint NOT NULL,
    kind       text NOT NULL,
    job_id     bigint NOT NULL,
    duplicate  boolean NOT NULL,
    key        text NOT NULL,
    payer      integer NOT NULL,
    payee      integer NOT NULL,
    amount     bigint NOT NULL
);

CREATE INDEX ON chaos.orders (job_id);

-- Written by handlers, inside ledger.Once.
CREATE TABLE chaos.effects (
    ref     bigint NOT NULL,
    job_id  bigint NOT NULL,
    token   bigint NOT NULL,
    pid     integer NOT NULL,
    receipt bigint NOT NULL
);

-- Written through the ledger too, by workflows, HTTP requests and other callers.
CREATE TABLE chaos.steps (
    ref    bigint NOT NULL,
    name   text NOT NULL,
    job_id bigint NOT NULL,
    token  bigint NOT NULL,
    pid    integer NOT NULL,
    value  bigint NOT NULL
);

-- The search for the secret must find it in both of these.
CREATE TABLE chaos.plain_text AS SELECT 'the-planted-secret'::text AS secret;
CREATE TABLE chaos.plain_bytes AS SELECT 'the-planted-secret'::bytea AS secret;

-- The rest is an audit trail, which commits or is lost with what it describes.
CREATE TABLE chaos.transitions (
    seq        bigint GENERATED ALWAYS AS IDENTITY,
    job_id     bigint NOT NULL,
    token      bigint NOT NULL,
    was        text NOT NULL,
    state      text NOT NULL,
    asked_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    owner      text,
    expires_at timestamptz,
    run_at     timestamptz NOT NULL,
    event      text,
    spent      boolean NOT NULL,
    charged    boolean NOT NULL
);

CREATE FUNCTION chaos.note_transition() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.transitions (job_id, token, was, state, owner, expires_at, run_at, event, spent, charged)
    VALUES (NEW.id, NEW.fencing_token, OLD.state, NEW.state, coalesce(NEW.lease_owner, OLD.lease_owner), OLD.lease_expires_at,
        NEW.run_at, CASE WHEN NEW.history IS DISTINCT FROM OLD.history THEN NEW.history -> -1 ->> 'event' END,
        NEW.attempt >= NEW.max_attempts,
        coalesce(NEW.history IS DISTINCT FROM OLD.history AND NEW.attempt >= OLD.attempt
            AND NEW.history -> -1 ->> 'event' = 'error', false));
    RETURN NULL;
END
$$;

CREATE TRIGGER audit AFTER UPDATE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.state <> NEW.state OR OLD.fencing_token <> NEW.fencing_token)
    EXECUTE FUNCTION chaos.note_transition();

CREATE TABLE chaos.intents (
    seq    bigint GENERATED ALWAYS AS IDENTITY,
    job_id bigint NOT NULL,
    token  bigint NOT NULL,
    key    text NOT NULL,
    was    text NOT NULL
);

CREATE FUNCTION chaos.note_intent() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.intents (job_id, token, key, was)
    VALUES (NEW.job_id, NEW.fencing_token, NEW.idempotency_key, coalesce(OLD.state, ''));
    RETURN NULL;
END
$$;

CREATE TRIGGER audit_first AFTER INSERT ON fencepost.side_effects FOR EACH ROW
    WHEN (NEW.state = 'calling') EXECUTE FUNCTION chaos.note_intent();
CREATE TRIGGER audit_again AFTER UPDATE ON fencepost.side_effects FOR EACH ROW
    WHEN (NEW.state = 'calling' AND NEW.tries IS DISTINCT FROM OLD.tries) EXECUTE FUNCTION chaos.note_intent();
