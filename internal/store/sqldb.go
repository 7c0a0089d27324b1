package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// SQLQuerier is a *sql.Tx, *sql.Conn or *sql.DB.
type SQLQuerier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// SQL lets the generated queries run through any of database/sql's PostgreSQL drivers.
func SQL(db SQLQuerier) DBTX { return sqlDB{db} }

type sqlDB struct{ db SQLQuerier }

func (s sqlDB) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	if err := arraysToText(args); err != nil {
		return pgconn.CommandTag{}, err
	}
	result, err := s.db.ExecContext(ctx, query, args...)
	if err != nil {
		return pgconn.CommandTag{}, WithContextError(ctx, err)
	}
	affected, err := result.RowsAffected()
	return pgconn.NewCommandTag(strconv.FormatInt(affected, 10)), err
}

func (s sqlDB) Query(ctx context.Context, query string, args ...any) (pgx.Rows, error) {
	if err := arraysToText(args); err != nil {
		return nil, err
	}
	rows, err := s.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, WithContextError(ctx, err)
	}
	return &sqlRows{rows: rows}, nil
}

func (s sqlDB) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	rows, err := s.Query(ctx, query, args...)
	return firstRow{rows, err}
}

// WithContextError makes a statement that ctx interrupted fail with ctx's error,
// as it does in pgx. lib/pq returns only the server's word that it was cancelled.
func WithContextError(ctx context.Context, err error) error {
	if Code(err) == CodeCanceled && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// isArray reports whether PostgreSQL holds a value of this type as an array, which database/sql does not know.
func isArray(t reflect.Type) bool {
	return t != nil && t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8
}

func arraysToText(args []any) error {
	for i, arg := range args {
		if !isArray(reflect.TypeOf(arg)) {
			continue
		}
		// Given no OID, pgx goes by the Go type.
		text, err := pgtype.NewMap().Encode(0, pgtype.TextFormatCode, arg, nil)
		if err != nil {
			return err
		}
		args[i] = sql.NullString{String: string(text), Valid: text != nil}
	}
	return nil
}

// sqlRows has the methods of pgx.Rows that generated code calls.
type sqlRows struct {
	pgx.Rows
	rows *sql.Rows
}

func (r *sqlRows) Next() bool { return r.rows.Next() }

func (r *sqlRows) Err() error { return r.rows.Err() }

func (r *sqlRows) Close() { _ = r.rows.Close() } // Err reports a failure

func (r *sqlRows) Scan(dest ...any) error {
	for i, d := range dest {
		if isArray(reflect.TypeOf(d).Elem()) {
			dest[i] = pgtype.NewMap().SQLScanner(d)
		}
	}
	return r.rows.Scan(dest...)
}

type firstRow struct {
	rows pgx.Rows
	err  error
}

func (r firstRow) Scan(dest ...any) error {
	if r.err != nil {
		return r.err
	}
	_, err := pgx.CollectOneRow(r.rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, row.Scan(dest...) })
	return err
}

// RunSQL runs steps in order, up to the first error. database/sql has no pipelines, but
// neighbouring :exec queries that take no arguments share a round trip.
func RunSQL(ctx context.Context, s Schema, db SQLQuerier, steps ...Step) error {
	j := &joiner{ctx: ctx, db: SQL(db)}
	for _, step := range steps {
		if err := step(On(s.Bind(j))); err != nil {
			return err
		}
	}
	return j.flush()
}

// joiner holds back statements without arguments, to send them as one.
type joiner struct {
	// ctx takes the place of each step's own, as in a Pipeline.
	ctx  context.Context
	db   DBTX
	held []string
}

func (j *joiner) flush() (err error) {
	if len(j.held) > 0 {
		_, err = j.db.Exec(j.ctx, strings.Join(j.held, ";\n"))
		j.held = nil
	}
	return err
}

func (j *joiner) Exec(_ context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	if header, _, _ := strings.Cut(query, "\n"); len(args) == 0 && strings.HasSuffix(header, " :exec") {
		j.held = append(j.held, query)
		return pgconn.CommandTag{}, nil
	}
	if err := j.flush(); err != nil {
		return pgconn.CommandTag{}, err
	}
	return j.db.Exec(j.ctx, query, args...)
}

func (j *joiner) Query(_ context.Context, query string, args ...any) (pgx.Rows, error) {
	if err := j.flush(); err != nil {
		return nil, err
	}
	return j.db.Query(j.ctx, query, args...)
}

func (j *joiner) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	rows, err := j.Query(ctx, query, args...)
	return firstRow{rows, err}
}
