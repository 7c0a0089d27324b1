-- Tags, and the erasure of a tag's data.
--
-- A job's ledger rows, and the copies that its parents keep, are found through the job
-- while it exists, and get its tags when it is deleted. Triggers do that, so that it holds
-- for workers of the first release too. Their conditions keep them from firing for a job without
-- tags. They have their owner's rights, since an enqueuer has none on job_tags.

-- +goose Up
-- +goose StatementBegin
DO $$
BEGIN
    -- All at once or not at all, since workers take these tables in every order.
    FOR try IN 1 .. 200 LOOP
        BEGIN
            SET LOCAL lock_timeout = '100ms';
            LOCK TABLE fencepost.jobs, fencepost.side_effects, fencepost.schedules, fencepost.requests,
                fencepost.children, fencepost.signals, fencepost.waits, fencepost.audit_log;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    RAISE lock_not_available USING MESSAGE = 'fencepost: an open transaction has used the jobs or the ledger for a minute; end it and migrate again';
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Tags
-- =============================================================================

-- The index of jobs.tags. As a table it can be read in order, a page at a
-- time, and a claim or a completion adds no entry to it.
CREATE TABLE fencepost.job_tags (
    job_id bigint NOT NULL,
    tag    fencepost.label NOT NULL,
    PRIMARY KEY (tag, job_id)
) WITH (autovacuum_vacuum_threshold = 20000, autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- A ledger row's tags are those of its callers, and of the jobs that wrote it and that it no longer leads to.
ALTER TABLE fencepost.side_effects ADD COLUMN tags text[], ADD COLUMN erased boolean;
-- The tags of a child that has been deleted.
ALTER TABLE fencepost.children ADD COLUMN tags text[], ADD COLUMN erased boolean;
ALTER TABLE fencepost.requests ADD COLUMN tags text[], ADD COLUMN erased boolean;
ALTER TABLE fencepost.jobs ADD COLUMN erased_at timestamptz;
ALTER TABLE fencepost.audit_log ADD COLUMN tags text[];

CREATE INDEX audit_log_tags ON fencepost.audit_log USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX children_tags ON fencepost.children USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX requests_tags ON fencepost.requests USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX schedules_tags ON fencepost.schedules USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX signals_tags ON fencepost.signals USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX waits_tags ON fencepost.waits USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;

-- Sorts the tags and drops repeats. Null stands for none.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_set(tags text[]) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN nullif(ARRAY(SELECT DISTINCT t.tag COLLATE "C" FROM unnest(tags) AS t (tag) ORDER BY 1), '{}');
END
$$;
-- +goose StatementEnd

-- Applies the Go API's rules to the tags that a public function was given.
-- +goose StatementBegin
CREATE FUNCTION fencepost.checked_tags(tags text[], caller text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    tag text;
BEGIN
    tags := fencepost.tag_set(tags);
    IF cardinality(tags) > 16 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('fencepost.%s: there are %s tags; the limit is 16', caller, cardinality(tags));
    END IF;
    FOREACH tag IN ARRAY coalesce(tags, '{}') LOOP
        IF (octet_length(tag) BETWEEN 1 AND 128 AND tag !~ '^ | $|[\x01-\x1f\x7f]') IS NOT TRUE THEN
            RAISE invalid_parameter_value USING MESSAGE = format(
                'fencepost.%s: tag %L must be 1 to 128 bytes, without control characters or surrounding spaces', caller, left(tag, 140));
        END IF;
    END LOOP;
    RETURN tags;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION fencepost.index_tags() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF OLD.tags IS NOT NULL THEN
        DELETE FROM fencepost.job_tags t WHERE t.tag = ANY (OLD.tags) AND t.job_id = OLD.id;
    END IF;
    IF NEW.tags IS NOT NULL THEN
        -- A restore may have brought the rows already.
        INSERT INTO fencepost.job_tags (tag, job_id) SELECT unnest(NEW.tags), NEW.id ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER index_tags_on_insert AFTER INSERT ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.tags IS NOT NULL AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.index_tags();
CREATE TRIGGER index_tags_on_update AFTER UPDATE OF tags ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.tags IS DISTINCT FROM OLD.tags AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.index_tags();
CREATE TRIGGER index_tags_on_delete AFTER DELETE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.tags IS NOT NULL AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.index_tags();

-- Follows fencepost.put. A new job gets the tags, and so does a twin that has just taken the args.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_tags(job bigint, is_new boolean, debounce boolean, given text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE fencepost.jobs j SET tags = given
    WHERE j.id = job AND j.tags IS DISTINCT FROM given AND (is_new OR debounce AND j.fencing_token = 0 AND j.finished_at IS NULL);
END
$$;
-- +goose StatementEnd

-- put_batch, for jobs of which some have tags.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_tagged_batch(kind text, queue text, max_attempts integer, jobs jsonb) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    ids json := fencepost.put_batch(kind, queue, max_attempts, jobs);
BEGIN
    PERFORM fencepost.put_tags(abs(e.id::bigint), e.id::bigint > 0, coalesce((e.job -> 'debounce')::boolean, false),
        string_to_array(e.job ->> 'tags', chr(10)))
    FROM ROWS FROM (json_array_elements_text(ids), jsonb_array_elements(jobs)) AS e (id, job) WHERE e.job ->> 'tags' IS NOT NULL;
    RETURN ids;
END
$$;
-- +goose StatementEnd

-- Renamed rather than dropped, so that an application's views and functions that call it stay valid.
ALTER FUNCTION fencepost.enqueue RENAME TO enqueue_untagged;

-- The public way in from SQL.
-- +goose StatementBegin
CREATE FUNCTION fencepost.enqueue(
    kind text,
    args jsonb DEFAULT '{}',
    queue text DEFAULT NULL,
    priority integer DEFAULT NULL,
    run_at timestamptz DEFAULT NULL,
    delay interval DEFAULT NULL,
    max_attempts integer DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    unique_key text DEFAULT NULL,
    unique_for interval DEFAULT NULL,
    debounce boolean DEFAULT false,
    limit_key text DEFAULT NULL,
    tags text[] DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    given text[] := CASE WHEN tags IS NOT NULL THEN fencepost.checked_tags(tags, 'enqueue') END;
    id bigint := fencepost.enqueue_untagged(kind, args, queue, priority, run_at, delay, max_attempts, metadata,
        unique_key, unique_for, debounce, limit_key);
BEGIN
    IF given IS NOT NULL THEN
        PERFORM fencepost.put_tags(id, id = currval('fencepost.jobs_id_seq'), coalesce(debounce, false), given);
    END IF;
    RETURN id;
END
$$;
-- +goose StatementEnd

-- A worker of the first release inserts a schedule's jobs without tags, in the statement that moves the schedule on.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_ticks() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE fencepost.jobs j SET tags = NEW.tags WHERE j.id = ANY (ARRAY(
        SELECT o.id FROM fencepost.jobs o WHERE o.state = 'queued' AND o.limit_key IS NULL AND o.kind = NEW.kind
            AND o.queue = NEW.queue AND o.priority = NEW.priority AND o.run_at = statement_timestamp()
        UNION ALL
        SELECT o.id FROM fencepost.jobs o WHERE o.state = 'queued' AND o.limit_key = NEW.limit_key AND o.kind = NEW.kind
            AND o.priority = NEW.priority AND o.run_at = statement_timestamp()))
        AND j.created_at = statement_timestamp() AND j.tick_at IS NOT NULL AND j.tags IS NULL AND j.args = NEW.args;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER tag_ticks AFTER UPDATE OF last_at ON fencepost.schedules FOR EACH ROW
    WHEN (NEW.tags IS NOT NULL AND strpos(current_query(), 'INSERT INTO fencepost.jobs') > 0) EXECUTE FUNCTION fencepost.tag_ticks();

-- =============================================================================
-- What lets an erasure find a job's data, and keeps it erased
-- =============================================================================

-- Whether a ledger row holds anything that an erasure removes.
-- +goose StatementBegin
CREATE FUNCTION fencepost.holds_data(effect fencepost.side_effects) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT effect.result IS NOT NULL OR effect.last_error IS NOT NULL
        OR coalesce(jsonb_path_exists(effect.resolutions, '$[*] ? (exists(@.note) || exists(@.last_error))'), false)
$$;
-- +goose StatementEnd

-- Gives a job's tags to what outlives it. While one of those rows is locked, the job stays for the next sweep.
-- +goose StatementBegin
CREATE FUNCTION fencepost.hand_down_tags() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    wanted tid[] := ARRAY(SELECT e.ctid FROM fencepost.side_effects e
        WHERE e.job_id = OLD.id AND NOT starts_with(e.scope, 'fencepost.job:') AND (e.method = 'external' OR fencepost.holds_data(e)));
    changed bigint;
BEGIN
    IF cardinality(wanted) > 0 THEN
        UPDATE fencepost.side_effects e SET tags = fencepost.tag_set(e.tags || OLD.tags) WHERE e.ctid = ANY (ARRAY(
            SELECT o.ctid FROM fencepost.side_effects o WHERE o.ctid = ANY (wanted) FOR NO KEY UPDATE SKIP LOCKED));
        GET DIAGNOSTICS changed = ROW_COUNT;
        IF changed < cardinality(wanted) THEN
            RETURN NULL;
        END IF;
    END IF;
    IF OLD.in_workflow THEN
        UPDATE fencepost.children c SET tags = OLD.tags WHERE c.child_id = OLD.id AND c.erased IS NULL;
    END IF;
    RETURN OLD;
END
$$;
-- +goose StatementEnd

-- Its name puts it before job_deleted, which must not run for a job that stays.
CREATE TRIGGER hand_down_tags BEFORE DELETE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.tags IS NOT NULL AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.hand_down_tags();

-- The pruner deletes a job's own ledger rows in the same statement, which is over by now. A DELETE by hand leaves them.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_orphans() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    UPDATE fencepost.side_effects e SET tags = fencepost.tag_set(e.tags || OLD.tags)
    WHERE e.scope = 'fencepost.job:' || OLD.id AND (e.method = 'external' OR fencepost.holds_data(e));
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER tag_orphans AFTER DELETE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.tags IS NOT NULL AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.tag_orphans();

-- When another writer tries a call again, the row keeps the tags of the job that tried before.
-- +goose StatementBegin
CREATE FUNCTION fencepost.keep_writer_tags() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    NEW.tags := fencepost.tag_set(NEW.tags || (SELECT j.tags FROM fencepost.jobs j WHERE j.id = OLD.job_id));
    RETURN NEW;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER keep_writer_tags BEFORE UPDATE OF job_id ON fencepost.side_effects FOR EACH ROW
    WHEN (NEW.job_id <> OLD.job_id AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.keep_writer_tags();

-- An audit entry outlives the jobs, the call or the signal that it tells of, so it takes their tags at once.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_audit_entry() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    effect record;
BEGIN
    SELECT e.tags, e.job_id, e.erased INTO effect FROM fencepost.side_effects e WHERE e.scope = NEW.scope AND e.key = NEW.key;
    -- A provider's late webhook would bring the result back, where no tag leads any more.
    IF effect.erased THEN
        NEW.result := NULL;
    END IF;
    NEW.tags := fencepost.tag_set(NEW.tags || effect.tags
        || ARRAY(SELECT unnest(j.tags) FROM fencepost.jobs j WHERE j.id = ANY (NEW.job_ids || effect.job_id))
        || (SELECT s.tags FROM fencepost.signals s WHERE NEW.action = 'signal' AND s.name = NEW.target AND s.topic = NEW.scope));
    RETURN NEW;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER tag_audit_entry BEFORE INSERT ON fencepost.audit_log FOR EACH ROW
    WHEN ((NEW.note IS NOT NULL OR NEW.result IS NOT NULL) AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.tag_audit_entry();

-- Whether a job is an undo that has not ended, or a descendant of one.
-- +goose StatementBegin
CREATE FUNCTION fencepost.serves_undo(job bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (
        WITH RECURSIVE line (id) AS (
            SELECT job UNION
            SELECT c.parent_id FROM line l JOIN fencepost.children c ON c.child_id = l.id)
        SELECT FROM line l, LATERAL (SELECT o.undoes, o.state FROM fencepost.jobs o WHERE o.id = l.id LIMIT 1) j
        WHERE j.undoes IS NOT NULL AND (j.state IN ('queued', 'running') OR fencepost.is_parked(l.id, j.state)));
END
$$;
-- +goose StatementEnd

-- A retry, by whatever hand, would run the handler on empty args.
-- +goose StatementBegin
CREATE FUNCTION fencepost.refuse_erased() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'fencepost: job % cannot be retried, because its data has been erased', NEW.id USING ERRCODE = 'FP003';
END
$$;
-- +goose StatementEnd

CREATE TRIGGER refuse_erased AFTER UPDATE OF finished_at ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.erased_at IS NOT NULL AND NEW.finished_at IS NULL) EXECUTE FUNCTION fencepost.refuse_erased();

ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER index_tags_on_insert;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER index_tags_on_update;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER index_tags_on_delete;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER hand_down_tags;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER tag_orphans;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER refuse_erased;
ALTER TABLE fencepost.side_effects ENABLE ALWAYS TRIGGER keep_writer_tags;
ALTER TABLE fencepost.schedules ENABLE ALWAYS TRIGGER tag_ticks;
ALTER TABLE fencepost.audit_log ENABLE ALWAYS TRIGGER tag_audit_entry;

UPDATE fencepost.schema_version SET version = 8;

-- +goose Down
DROP TRIGGER index_tags_on_insert ON fencepost.jobs;
DROP TRIGGER index_tags_on_update ON fencepost.jobs;
DROP TRIGGER index_tags_on_delete ON fencepost.jobs;
DROP TRIGGER hand_down_tags ON fencepost.jobs;
DROP TRIGGER tag_orphans ON fencepost.jobs;
DROP TRIGGER refuse_erased ON fencepost.jobs;
DROP TRIGGER keep_writer_tags ON fencepost.side_effects;
DROP TRIGGER tag_ticks ON fencepost.schedules;
DROP TRIGGER tag_audit_entry ON fencepost.audit_log;
DROP FUNCTION fencepost.tag_audit_entry, fencepost.tag_orphans;
DROP FUNCTION fencepost.refuse_erased, fencepost.serves_undo, fencepost.keep_writer_tags, fencepost.hand_down_tags, fencepost.holds_data,
    fencepost.tag_ticks, fencepost.enqueue, fencepost.put_tagged_batch, fencepost.put_tags, fencepost.index_tags,
    fencepost.checked_tags, fencepost.tag_set;
ALTER FUNCTION fencepost.enqueue_untagged RENAME TO enqueue;
DROP INDEX fencepost.schedules_tags, fencepost.signals_tags, fencepost.waits_tags;
DROP TABLE fencepost.job_tags;
ALTER TABLE fencepost.audit_log DROP COLUMN tags;
ALTER TABLE fencepost.jobs DROP COLUMN erased_at;
ALTER TABLE fencepost.requests DROP COLUMN tags, DROP COLUMN erased;
ALTER TABLE fencepost.children DROP COLUMN tags, DROP COLUMN erased;
ALTER TABLE fencepost.side_effects DROP COLUMN tags, DROP COLUMN erased;
UPDATE fencepost.schema_version SET version = 7;
