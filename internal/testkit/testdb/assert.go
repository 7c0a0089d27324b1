package testdb

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// patience bounds every wait. It is long because it only matters to a test that fails.
const patience = 60 * time.Second

// DB is a *pgxpool.Pool, a *pgxpool.Conn, a *pgx.Conn or a pgx.Tx.
type DB interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// statementContext is not t.Context, which has ended by the time a cleanup runs.
func statementContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), patience)
}

// Exec runs sql and returns the number of rows it affected. An error ends the test.
func Exec(t testing.TB, db DB, sql string, args ...any) int64 {
	t.Helper()
	ctx, cancel := statementContext()
	defer cancel()
	tag, err := db.Exec(ctx, sql, args...)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return tag.RowsAffected()
}

// Value returns the single column of the first row that sql selects. An error ends the test.
func Value[T any](t testing.TB, db DB, sql string, args ...any) T {
	t.Helper()
	ctx, cancel := statementContext()
	defer cancel()
	var v T
	if err := db.QueryRow(ctx, sql, args...).Scan(&v); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return v
}

// Eventually polls cond until it holds, and ends the test if that takes over a minute.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
		time.Sleep(pause)
	}
}

// Await polls boolSQL until it selects true. NULL and no row count as false; an error ends the test.
func Await(t testing.TB, db DB, boolSQL string, args ...any) {
	t.Helper()
	Eventually(t, fmt.Sprint(boolSQL, " ", args), func() bool {
		t.Helper()
		ctx, cancel := statementContext()
		defer cancel()
		var holds *bool
		if err := db.QueryRow(ctx, boolSQL, args...).Scan(&holds); err != nil && !errors.Is(err, pgx.ErrNoRows) {
			t.Fatalf("%s: %v", boolSQL, err)
		}
		return holds != nil && *holds
	})
}

// Receive returns the next value from ch, or the zero value once ch is closed. It ends the test if
// neither happens within a minute.
func Receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	var v T
	select {
	case v = <-ch:
	case <-time.After(patience):
		t.Fatalf("waited %s to receive from a %T", patience, ch)
	}
	return v
}

// Want ends the test unless the one value that sql selects has the text want. NULL and no row read "NULL".
func Want(t testing.TB, db DB, want, sql string, args ...any) {
	t.Helper()
	if got := Value[string](t, db, "SELECT coalesce(("+sql+")::text, 'NULL')", args...); got != want {
		t.Fatalf("%s %.500s\n got: %.2000q\nwant: %.2000q", sql, fmt.Sprintf("%v", args), got, want)
	}
}

// Begin returns a transaction that is rolled back, at the latest, when the test ends.
func Begin(t testing.TB, pool *pgxpool.Pool) pgx.Tx {
	t.Helper()
	tx, err := pool.Begin(t.Context())
	if err != nil {
		t.Fatalf("BEGIN: %v", err)
	}
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}
