-- name: AdminQueueActivity :many
SELECT a.queue::text AS queue, a.minute, a.completed, a.failed FROM fencepost.activity a
WHERE a.minute > statement_timestamp() - interval '1 hour' ORDER BY a.minute;
