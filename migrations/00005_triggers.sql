-- The second release's triggers on the other tables of the first. Each block is a transaction of
-- its own, as in migration 2, and can be run again.

-- +goose NO TRANSACTION
-- +goose Up
-- =============================================================================
-- The triggers on the ledger, the kinds and the declared schedules
-- =============================================================================

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.side_effects');

CREATE OR REPLACE TRIGGER keep_used_effect BEFORE DELETE ON fencepost.side_effects
    FOR EACH ROW WHEN (NOT starts_with(OLD.scope, 'fencepost.job:'))
    EXECUTE FUNCTION fencepost.keep_used_effect();
ALTER TABLE fencepost.side_effects ENABLE ALWAYS TRIGGER keep_used_effect;

CREATE OR REPLACE TRIGGER keep_writer_tags BEFORE UPDATE OF job_id ON fencepost.side_effects FOR EACH ROW
    WHEN (NEW.job_id <> OLD.job_id AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.keep_writer_tags();
ALTER TABLE fencepost.side_effects ENABLE ALWAYS TRIGGER keep_writer_tags;

-- An ordinary trigger does not fire under session_replication_role = replica.
-- Logical replication still passes, because it arms no gate.
ALTER TABLE fencepost.side_effects ENABLE ALWAYS TRIGGER gate;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.kinds');

-- BEFORE, so that it has all its locks when reconsider_keys locks rows that a claim needs.
CREATE OR REPLACE TRIGGER redeclare BEFORE UPDATE ON fencepost.kinds FOR EACH ROW
    WHEN (to_jsonb(OLD) - 'declared_by' - 'max_attempts' <> to_jsonb(NEW) - 'declared_by' - 'max_attempts' AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.redeclare();
ALTER TABLE fencepost.kinds ENABLE ALWAYS TRIGGER redeclare;

CREATE OR REPLACE TRIGGER reconsider_keys AFTER UPDATE ON fencepost.kinds FOR EACH ROW
    WHEN ((OLD.ordered, OLD.skip_dead, OLD.rate_step, OLD.rate_burst, OLD.key_rate_bucket, OLD.key_rate_step, OLD.key_rate_burst)
        IS DISTINCT FROM (NEW.ordered, NEW.skip_dead, NEW.rate_step, NEW.rate_burst, NEW.key_rate_bucket, NEW.key_rate_step, NEW.key_rate_burst)
        AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.reconsider_keys();
ALTER TABLE fencepost.kinds ENABLE ALWAYS TRIGGER reconsider_keys;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.schedules');

CREATE OR REPLACE TRIGGER tag_ticks AFTER UPDATE OF last_at ON fencepost.schedules FOR EACH ROW
    WHEN (NEW.tags IS NOT NULL AND strpos(current_query(), 'INSERT INTO fencepost.jobs') > 0) EXECUTE FUNCTION fencepost.tag_ticks();
ALTER TABLE fencepost.schedules ENABLE ALWAYS TRIGGER tag_ticks;

CREATE OR REPLACE TRIGGER keep_paused BEFORE UPDATE OF next_at, paused_at ON fencepost.schedules FOR EACH ROW
    WHEN (NEW.paused_at IS NOT NULL) EXECUTE FUNCTION fencepost.keep_paused();
ALTER TABLE fencepost.schedules ENABLE ALWAYS TRIGGER keep_paused;
-- +goose StatementEnd

UPDATE fencepost.schema_version SET version = 5;

-- +goose Down
-- This is the first step on the way back to version 1, so it refuses for all of them, while nothing has changed.
-- +goose StatementBegin
DO $$
DECLARE
    lost text;
BEGIN
    IF current_setting('fencepost.discard_data', true) = 'on' THEN
        RETURN;
    END IF;
    SELECT string_agg(held.what, ', ') INTO lost FROM (VALUES
        ('workflows', EXISTS (SELECT FROM fencepost.jobs j WHERE j.in_workflow) OR EXISTS (SELECT FROM fencepost.side_effects e WHERE e.undone)),
        ('follow-ups', EXISTS (SELECT FROM fencepost.job_checks)),
        ('signals', EXISTS (SELECT FROM fencepost.signals s WHERE s.sent_at IS NOT NULL)),
        ('HTTP requests', EXISTS (SELECT FROM fencepost.requests)),
        ('run-time schedules', EXISTS (SELECT FROM fencepost.runtime_schedules)),
        ('paused schedules', EXISTS (SELECT FROM fencepost.schedules s WHERE s.paused_at IS NOT NULL)),
        ('the audit log', EXISTS (SELECT FROM fencepost.audit_log)),
        ('results or progress', EXISTS (SELECT FROM fencepost.jobs j WHERE j.result IS NOT NULL OR j.progress IS NOT NULL)),
        ('tags', EXISTS (SELECT FROM fencepost.job_tags) OR EXISTS (SELECT FROM fencepost.side_effects e WHERE e.tags IS NOT NULL)),
        ('erasures', EXISTS (SELECT FROM fencepost.jobs j WHERE j.erased_at IS NOT NULL) OR EXISTS (SELECT FROM fencepost.side_effects e WHERE e.erased)),
        -- Workers of the first release would claim them, and spend their attempts.
        ('encrypted jobs', EXISTS (SELECT FROM fencepost.jobs j WHERE j.state <> 'completed' AND j.args -> 0 = '"$encrypted"'))
    ) AS held (what, present) WHERE held.present;
    IF lost IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'fencepost: going down would lose %s; to accept that, connect with the setting fencepost.discard_data=on', lost);
    END IF;
END
$$;
-- +goose StatementEnd

-- Before the rest, so that migrations.Up repairs a Down that was interrupted.
UPDATE fencepost.schema_version SET version = 4;

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.side_effects');
DROP TRIGGER IF EXISTS keep_used_effect ON fencepost.side_effects;
DROP TRIGGER IF EXISTS keep_writer_tags ON fencepost.side_effects;
ALTER TABLE fencepost.side_effects ENABLE TRIGGER gate;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.kinds');
DROP TRIGGER IF EXISTS redeclare ON fencepost.kinds;
DROP TRIGGER IF EXISTS reconsider_keys ON fencepost.kinds;
CREATE TRIGGER reconsider_keys AFTER UPDATE ON fencepost.kinds FOR EACH ROW
    WHEN ((OLD.ordered, OLD.skip_dead, OLD.rate_step, OLD.rate_burst, OLD.key_rate_bucket, OLD.key_rate_step, OLD.key_rate_burst)
        IS DISTINCT FROM (NEW.ordered, NEW.skip_dead, NEW.rate_step, NEW.rate_burst, NEW.key_rate_bucket, NEW.key_rate_step, NEW.key_rate_burst))
    EXECUTE FUNCTION fencepost.reconsider_keys();
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.schedules');
DROP TRIGGER IF EXISTS tag_ticks ON fencepost.schedules;
DROP TRIGGER IF EXISTS keep_paused ON fencepost.schedules;
-- Nothing could resume them afterwards.
UPDATE fencepost.schedules SET next_at = statement_timestamp(), paused_at = NULL WHERE paused_at IS NOT NULL;
-- +goose StatementEnd
