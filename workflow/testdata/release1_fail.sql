-- name: Fail :many
WITH owned AS MATERIALIZED (
    SELECT o.id, ended.event, ended.message, ended.delay_us,
        CASE WHEN o.answered THEN 'queued' WHEN ended.state = 'queued' AND NOT ended.refund AND o.spent THEN 'dead'
            ELSE ended.state END AS state,
        ended.refund OR o.answered AS refund
    FROM (
        SELECT unnest($1::bigint[]) AS id, unnest($2::bigint[]) AS fencing_token,
            unnest($3::bigint[]) AS lease_token, unnest($4::text[]) AS state,
            unnest($5::boolean[]) AS refund, unnest($6::bigint[]) AS delay_us,
            unnest($7::text[]) AS event, unnest($8::text[]) AS message
    ) ended, LATERAL (
        SELECT c.id, c.attempt >= c.max_attempts AS spent,
            (ended.state = 'dead' OR (ended.state = 'queued' AND c.attempt >= c.max_attempts)) AND coalesce(
                c.history @> jsonb_build_array(jsonb_build_object('event', 'resolved', 'token', c.fencing_token)), false) AS answered
        FROM fencepost.jobs c
        WHERE c.id = ended.id AND c.fencing_token = ended.fencing_token AND c.lease_token = ended.lease_token
        FOR UPDATE SKIP LOCKED
    ) o
)
UPDATE fencepost.jobs j
SET state = owned.state, attempt = greatest(0, j.attempt - owned.refund::integer),
    run_at = CASE WHEN owned.state = 'queued' AND owned.delay_us >= 0
        THEN statement_timestamp() + owned.delay_us * interval '1 microsecond' ELSE j.run_at END,
    finished_at = CASE WHEN owned.state <> 'queued' THEN statement_timestamp() END,
    history = CASE WHEN owned.event = '' THEN j.history ELSE fencepost.remember(j, owned.event, owned.message) END,
    last_owner = j.lease_owner, lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL
FROM owned WHERE j.id = owned.id AND j.id = ANY (ARRAY(SELECT owned.id FROM owned))
RETURNING j.id, j.state
