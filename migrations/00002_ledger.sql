-- The ledger of side effects, and the gate that fences it.

-- +goose Up
-- A function, because PostgreSQL parses a CHECK anew for every statement, and
-- spelt out this one costs a quarter of a ledger transaction.
-- +goose StatementBegin
CREATE FUNCTION fencepost.effect_is_sound(scope text, key text, method text, state text, idempotency_key text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN scope <> '' AND key <> '' AND CASE method
        WHEN 'once' THEN state = 'done'
        WHEN 'external' THEN state IN ('calling', 'unknown', 'not_applied', 'done') AND idempotency_key IS NOT NULL
        ELSE false END;
END
$$;
-- +goose StatementEnd

CREATE TABLE fencepost.side_effects (
    -- The claim that last wrote the row. There is no foreign key: its check
    -- would lock the job for the whole transaction, and named rows outlive jobs.
    job_id          bigint NOT NULL,
    fencing_token   bigint NOT NULL,
    -- Null once an operator has answered for the row.
    lease_token     bigint,
    created_at      timestamptz NOT NULL DEFAULT statement_timestamp(),
    updated_at      timestamptz NOT NULL DEFAULT statement_timestamp(),
    attempt         integer NOT NULL,
    -- A business entity, or 'fencepost.job:<id>' for the job itself.
    scope           fencepost.key NOT NULL,
    key             fencepost.key NOT NULL,
    method          text NOT NULL,
    state           text NOT NULL,
    -- json, because jsonb refuses NUL. Null on a call that is done means that
    -- the call happened but its result could not be kept.
    result          json,
    fingerprint     text,

    -- The rest is for external calls.
    idempotency_key text COLLATE "C",
    -- How often the call was made, and first made, under idempotency_key.
    tries           integer,
    first_try_at    timestamptz,
    last_error      text,
    -- Jobs that stopped on this call and wait for an operator's answer.
    parked_jobs     bigint[],
    -- The operators' answers, oldest first.
    resolutions     jsonb,

    -- The token says who may write. Only this says whether it was done.
    PRIMARY KEY (scope, key),
    CONSTRAINT side_effects_sound CHECK (fencepost.effect_is_sound(scope, key, method, state, idempotency_key))
) WITH (
    autovacuum_vacuum_threshold = 20000,
    autovacuum_vacuum_scale_factor = 0.02,
    vacuum_truncate = false
);

CREATE INDEX side_effects_job ON fencepost.side_effects (job_id, fencing_token);
CREATE INDEX side_effects_named_age ON fencepost.side_effects (created_at)
    WHERE NOT starts_with(scope, 'fencepost.job:');
CREATE INDEX side_effects_idempotency_key ON fencepost.side_effects (idempotency_key)
    WHERE idempotency_key IS NOT NULL;
-- A done call has an error only if its result was lost. Testing result instead
-- would keep the update that stores one from being heap-only.
CREATE INDEX side_effects_unresolved ON fencepost.side_effects (created_at)
    WHERE state IN ('calling', 'unknown') OR (state = 'done' AND last_error IS NOT NULL);

-- Makes the transaction a ledger transaction: arms the gate, and tags the
-- backend so that a reaper can evict it once the lease is gone. idle_ms is the
-- backstop for reapers without that right. Returns how long the lease has
-- left, or null if the claim no longer owns the job. It takes no lock: a frozen
-- worker's lock would hide the job from the reaper.
-- +goose StatementBegin
CREATE FUNCTION fencepost.enter_ledger(job bigint, fencing bigint, lease bigint, idle_ms integer) RETURNS interval
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    ignored text := set_config('fencepost.gate', 'open', true)
        || set_config('application_name', 'fencepost:job:' || job || ':' || lease, true)
        || set_config('idle_in_transaction_session_timeout', idle_ms::text, true);
    expires timestamptz;
BEGIN
    SELECT j.lease_expires_at INTO expires FROM fencepost.jobs j
    WHERE j.id = job AND j.fencing_token = fencing AND j.lease_token = lease;
    RETURN expires - clock_timestamp();
END
$$;
-- +goose StatementEnd

-- Sent with COMMIT. It fails unless this is still the transaction that
-- enter_ledger began, since the handler may have run ROLLBACK and BEGIN.
-- +goose StatementBegin
CREATE FUNCTION fencepost.seal_ledger() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('fencepost.gate', true) IS DISTINCT FROM 'open' THEN
        RAISE EXCEPTION 'fencepost: the ledger transaction was replaced by another' USING ERRCODE = 'FP002';
    END IF;
    RETURN set_config('fencepost.gate', 'sealed', true);
END
$$;
-- +goose StatementEnd

-- Runs inside COMMIT. The lock holds off a takeover until the commit is done,
-- and lets renewals through. No clock is read: only a takeover ends ownership.
-- +goose StatementBegin
CREATE FUNCTION fencepost.gate() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    -- An operator's answer carries no lease.
    IF NEW.lease_token IS NULL THEN
        RETURN NULL;
    END IF;
    -- An early COMMIT would record the effect as done with half of it written.
    IF current_setting('fencepost.gate') <> 'sealed' THEN
        RAISE EXCEPTION 'fencepost: COMMIT and SET CONSTRAINTS ALL IMMEDIATE are not allowed inside a ledger call'
            USING ERRCODE = 'FP002';
    END IF;
    PERFORM FROM fencepost.jobs j
    WHERE j.id = NEW.job_id AND j.fencing_token = NEW.fencing_token AND j.lease_token = NEW.lease_token
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'fencepost: token % no longer owns job %', NEW.fencing_token, NEW.job_id
            USING ERRCODE = 'FP001';
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- Restoring a dump arms no gate. That is decided as the row is written: by
-- COMMIT, a handler's RESET ALL may have cleared the setting.
CREATE CONSTRAINT TRIGGER gate AFTER INSERT OR UPDATE OF lease_token ON fencepost.side_effects
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (current_setting('fencepost.gate', true) <> '')
    EXECUTE FUNCTION fencepost.gate();

UPDATE fencepost.schema_version SET version = 2;

-- +goose Down
DROP TABLE fencepost.side_effects;
DROP FUNCTION fencepost.effect_is_sound, fencepost.gate, fencepost.seal_ledger, fencepost.enter_ledger;
UPDATE fencepost.schema_version SET version = 1;
