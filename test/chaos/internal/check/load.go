package check

import (
	"context"
	_ "embed" // for Schema
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Schema creates the tables that Load reads. The server needs track_commit_timestamp.
//
//go:embed schema.sql
var Schema string

// Load reads the tables of a database that nothing writes to any more.
func Load(ctx context.Context, conn *pgx.Conn) (Tables, error) {
	type account struct {
		ID      int32
		Balance int64
	}
	var accounts []account
	t := Tables{Balances: map[int32]int64{}}
	err := errors.Join(
		read(ctx, conn, &accounts, `SELECT id, balance FROM chaos.accounts`),
		read(ctx, conn, &t.Orders, `SELECT batch, ref, kind, job_id, duplicate, key, payer, payee, amount,
			pg_xact_commit_timestamp(xmin) FROM chaos.orders`),
		read(ctx, conn, &t.Jobs, `SELECT id, kind, state, coalesce(extract(epoch FROM tick_at), 0)::bigint FROM fencepost.jobs`),
		read(ctx, conn, &t.Effects, `SELECT ref, job_id, token, pid, receipt, pg_xact_commit_timestamp(xmin) FROM chaos.effects`),
		read(ctx, conn, &t.Transitions, `SELECT job_id, token, was, state, asked_at, at,
			coalesce(split_part(owner, ':', -2)::integer, 0), coalesce(expires_at, at), run_at, coalesce(event, ''), spent, charged
			FROM chaos.transitions ORDER BY seq`),
		read(ctx, conn, &t.Intents, `SELECT job_id, token, key, was, pg_xact_commit_timestamp(xmin) FROM chaos.intents ORDER BY seq`),
		read(ctx, conn, &t.Steps, `SELECT ref, name, job_id, token, pid, value, pg_xact_commit_timestamp(xmin) FROM chaos.steps`),
		read(ctx, conn, &t.Remains, `
			SELECT o.ref, 'jobs' FROM chaos.orders o JOIN fencepost.jobs j ON j.id = o.job_id
			WHERE o.kind = 'profile' AND strpos(j::text, '$encrypted') > 0
			UNION ALL SELECT split_part(scope, ':', -1)::bigint, 'side_effects' FROM fencepost.side_effects
			WHERE scope ~ 'profile:[0-9]+$' AND strpos(result::text, '$encrypted') > 0
			UNION ALL SELECT split_part(scope, ':', -1)::bigint, 'requests' FROM fencepost.requests
			WHERE scope ~ 'profile:[0-9]+$' AND length(body) > 0`),
		findSecret(ctx, conn, &t.Plain),
	)
	for _, a := range accounts {
		t.Balances[a.ID] = a.Balance
	}
	return t, err
}

// findSecret searches every column of every table. A bytea prints in hex.
func findSecret(ctx context.Context, conn *pgx.Conn, into *[]string) error {
	var tables []struct{ Name string }
	if err := read(ctx, conn, &tables, `SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname IN ('fencepost', 'chaos')`); err != nil {
		return err
	}
	for _, table := range tables {
		var found bool
		search := `SELECT EXISTS (SELECT FROM ` + table.Name + ` whole WHERE whole::text ~ $1)`
		if err := conn.QueryRow(ctx, search, fmt.Sprintf("%s|%x", Secret, Secret)).Scan(&found); err != nil {
			return fmt.Errorf("search %s: %w", table.Name, err)
		}
		if found {
			*into = append(*into, table.Name)
		}
	}
	return nil
}

func read[T any](ctx context.Context, conn *pgx.Conn, into *[]T, sql string) (err error) {
	rows, _ := conn.Query(ctx, sql) // CollectRows reports the error
	if *into, err = pgx.CollectRows(rows, pgx.RowToStructByPos[T]); err != nil {
		return fmt.Errorf("read %T: %w", *into, err)
	}
	return nil
}
