-- Schedules that the application sets at run time, and operators' control of all schedules.

-- +goose Up
-- =============================================================================
-- Pausing a declared schedule, and its last job
-- =============================================================================

ALTER TABLE fencepost.schedules
    ADD COLUMN paused_at timestamptz,
    -- A worker of the first release leaves this alone, so it counts only if that job's tick is not before last_at.
    ADD COLUMN last_job_id bigint,
    -- When an operator last ran the schedule.
    ADD COLUMN ran_at timestamptz;

-- Workers of the first release know only next_at, and set it when they redefine a schedule.
-- +goose StatementBegin
CREATE FUNCTION fencepost.keep_paused() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    NEW.next_at := '9999-01-01Z';
    RETURN NEW;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER keep_paused BEFORE UPDATE OF next_at, paused_at ON fencepost.schedules FOR EACH ROW
    WHEN (NEW.paused_at IS NOT NULL) EXECUTE FUNCTION fencepost.keep_paused();
ALTER TABLE fencepost.schedules ENABLE ALWAYS TRIGGER keep_paused;

-- =============================================================================
-- Run-time schedules
-- =============================================================================

-- The columns mean what those of fencepost.schedules do. The table is apart so that no
-- deploy can overwrite a row, and no worker of the first release reads one.
CREATE TABLE fencepost.runtime_schedules (
    -- Null while the schedule is paused.
    next_at      fencepost.instant,
    last_at      timestamptz,
    updated_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    paused_at    timestamptz,
    ran_at       timestamptz,
    last_job_id  bigint,
    catch_up     integer NOT NULL CHECK (catch_up >= 0),
    priority     fencepost.priority NOT NULL,
    max_attempts integer NOT NULL CHECK (max_attempts > 0),
    name         fencepost.label PRIMARY KEY,
    spec         text NOT NULL,
    zone         text NOT NULL,
    kind         fencepost.label NOT NULL,
    queue        fencepost.label NOT NULL,
    limit_key    fencepost.key,
    unique_key   fencepost.key,
    args         jsonb NOT NULL,
    metadata     jsonb,
    tags         text[],
    CONSTRAINT runtime_schedules_paused_or_next CHECK ((next_at IS NULL) = (paused_at IS NOT NULL))
) WITH (
    -- Each tick leaves a dead row.
    autovacuum_vacuum_scale_factor = 0.05,
    vacuum_truncate = false
);
CREATE INDEX runtime_schedules_next ON fencepost.runtime_schedules (next_at, name) WHERE next_at IS NOT NULL;
CREATE INDEX runtime_schedules_tags ON fencepost.runtime_schedules USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;

CREATE TRIGGER refuse_other_schema BEFORE INSERT OR UPDATE OR DELETE ON fencepost.runtime_schedules
    FOR EACH STATEMENT EXECUTE FUNCTION fencepost.refuse_other_schema();
ALTER TABLE fencepost.runtime_schedules ENABLE ALWAYS TRIGGER refuse_other_schema;

-- fencepost.put_ticks for many run-time schedules, which the caller has locked. ticks maps each
-- name to its ticks, oldest first. The result maps each name that got a job to its last job's id.
-- The timeout bounds the wait for a transaction that has just enqueued under one of the unique keys.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_runtime_ticks(ticks jsonb) RETURNS jsonb
LANGUAGE plpgsql SET lock_timeout = '100ms' SET enable_seqscan = off AS $$
DECLARE
    made jsonb;
BEGIN
    -- A UniqueFor that has run out holds nothing. The CASE is the condition of jobs_unique.
    UPDATE fencepost.jobs spent SET unique_for = NULL WHERE spent.id = ANY (ARRAY(
        SELECT twin.id FROM jsonb_object_keys(ticks) AS due (name),
            LATERAL (SELECT o.kind, o.unique_key FROM fencepost.runtime_schedules o WHERE o.name = due.name AND o.unique_key IS NOT NULL LIMIT 1) s,
            LATERAL (SELECT j.id FROM fencepost.jobs j
                WHERE j.kind = s.kind AND j.unique_key = s.unique_key AND j.finished_at + j.unique_for <= clock_timestamp() AND CASE j.state
                    WHEN 'completed' THEN j.unique_for IS NOT NULL
                    ELSE j.finished_at IS NULL AND (j.debounced IS NULL OR j.fencing_token = 0) END LIMIT 1) twin));

    WITH wanted AS MATERIALIZED (
        SELECT nextval('fencepost.jobs_id_seq') AS id, tick.at::timestamptz AS tick_at, s.*
        FROM jsonb_each(ticks) AS due (name, ticks),
            LATERAL (SELECT * FROM fencepost.runtime_schedules o WHERE o.name = due.name LIMIT 1) s,
            LATERAL jsonb_array_elements_text(due.ticks) AS tick (at)
        WHERE s.unique_key IS NULL OR tick.at = due.ticks ->> -1
    ), inserted AS (
        INSERT INTO fencepost.jobs AS j (id, kind, queue, priority, max_attempts, limit_key, unique_key, args, metadata, tags, tick_at)
        SELECT w.id, w.kind, w.queue, w.priority, w.max_attempts, w.limit_key, w.unique_key, w.args, w.metadata, w.tags, w.tick_at FROM wanted w
        ON CONFLICT (kind, unique_key) WHERE unique_key IS NOT NULL AND CASE state
            WHEN 'completed' THEN unique_for IS NOT NULL
            ELSE finished_at IS NULL AND (debounced IS NULL OR fencing_token = 0) END DO NOTHING
        RETURNING j.id, j.kind, j.limit_key
    ), turns AS (
        INSERT INTO fencepost.turns (kind, key) SELECT DISTINCT i.kind, i.limit_key FROM inserted i WHERE i.limit_key IS NOT NULL
    )
    SELECT jsonb_object_agg(w.name, w.id ORDER BY w.id) INTO made FROM wanted w
    WHERE (w.id IN (SELECT i.id FROM inserted i)) IS TRUE;
    RETURN coalesce(made, '{}');
END
$$;
-- +goose StatementEnd

-- An operator's note about a schedule takes the schedule's tags, so that an erasure finds it.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_schedule_note() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    NEW.tags := fencepost.tag_set(NEW.tags || CASE NEW.detail
        WHEN 'runtime' THEN (SELECT s.tags FROM fencepost.runtime_schedules s WHERE s.name = NEW.target)
        ELSE (SELECT s.tags FROM fencepost.schedules s WHERE s.name = NEW.target) END);
    RETURN NEW;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER tag_schedule_note BEFORE INSERT ON fencepost.audit_log FOR EACH ROW
    WHEN (NEW.note IS NOT NULL AND right(NEW.action, 9) = '_schedule' AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.tag_schedule_note();
ALTER TABLE fencepost.audit_log ENABLE ALWAYS TRIGGER tag_schedule_note;

UPDATE fencepost.schema_version SET version = 11;

-- +goose Down
DROP TRIGGER tag_schedule_note ON fencepost.audit_log;
DROP FUNCTION fencepost.tag_schedule_note;
DROP FUNCTION fencepost.put_runtime_ticks;
DROP TABLE fencepost.runtime_schedules;
DROP TRIGGER keep_paused ON fencepost.schedules;
DROP FUNCTION fencepost.keep_paused;
-- Nothing could resume them afterwards.
UPDATE fencepost.schedules SET next_at = statement_timestamp() WHERE paused_at IS NOT NULL;
ALTER TABLE fencepost.schedules DROP COLUMN paused_at, DROP COLUMN last_job_id, DROP COLUMN ran_at;

UPDATE fencepost.schema_version SET version = 10;
