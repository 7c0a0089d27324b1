-- name: AddPayment :one
INSERT INTO payments (id, amount, details, tags, paid_at) VALUES ($1, $2, $3, $4, $5) RETURNING *;
