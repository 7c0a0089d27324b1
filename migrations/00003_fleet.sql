-- What the workers know of each other, and what they all obey.

-- +goose Up
CREATE TABLE fencepost.workers (
    -- What the worker writes to jobs.lease_owner.
    id          text PRIMARY KEY,
    started_at  timestamptz NOT NULL DEFAULT statement_timestamp(),
    seen_at     timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- The worker counts as live until then. Leases do not depend on this.
    expires_at  timestamptz NOT NULL,
    host        text NOT NULL,
    pid         integer NOT NULL,
    -- The same for workers that hold connections of one pool.
    pool_id     text NOT NULL,
    kinds       text[] NOT NULL,
    -- Empty if the worker serves every queue.
    queues      text[] NOT NULL,
    concurrency integer NOT NULL,
    running     integer NOT NULL,
    -- Slots held by handlers that ignored their cancellation.
    stuck       integer NOT NULL
);

-- Each kind as the newest live worker that handles it declares it.
CREATE TABLE fencepost.kinds (
    name            fencepost.label PRIMARY KEY,
    declared_by     text NOT NULL,
    queue           fencepost.label NOT NULL,
    max_attempts    integer NOT NULL CHECK (max_attempts > 0),
    -- Whether any of the limits below is set, and whether jobs need a key.
    limited         boolean NOT NULL DEFAULT false,
    keyed           boolean NOT NULL DEFAULT false,
    concurrency     integer CHECK (concurrency > 0),
    key_concurrency integer CHECK (key_concurrency > 0),
    ordered         boolean NOT NULL DEFAULT false,
    skip_dead       boolean NOT NULL DEFAULT false,
    -- A rate is a bucket, the time between two starts, and a burst.
    rate_bucket     text,
    rate_step       interval CHECK (rate_step > '0'),
    rate_burst      integer CHECK (rate_burst > 0),
    key_rate_bucket text,
    key_rate_step   interval CHECK (key_rate_step > '0'),
    key_rate_burst  integer CHECK (key_rate_burst > 0)
);

-- No job of the queue is claimed before paused_until, which may be 'infinity'.
CREATE TABLE fencepost.pauses (
    queue        fencepost.label PRIMARY KEY,
    paused_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    paused_until timestamptz NOT NULL
);

-- Attempts that ended, by minute, as reported with each heartbeat. It is for
-- charts: a worker that crashes takes its last few seconds with it.
CREATE TABLE fencepost.activity (
    minute    timestamptz NOT NULL,
    queue     fencepost.label NOT NULL,
    completed bigint NOT NULL,
    failed    bigint NOT NULL,
    PRIMARY KEY (minute, queue)
);

UPDATE fencepost.schema_version SET version = 3;

-- +goose Down
DROP TABLE fencepost.activity, fencepost.pauses, fencepost.kinds, fencepost.workers;
UPDATE fencepost.schema_version SET version = 2;
