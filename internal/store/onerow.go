package store

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// RowQuerier is the least that a caller's transaction offers, whatever its driver.
type RowQuerier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// OneRow returns queries on db, of which only those that return one row work.
func OneRow(db RowQuerier) *Queries { return New(oneRow{db}) }

type oneRow struct{ db RowQuerier }

func (o oneRow) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	s := SchemaFor(ctx, o.db)
	if s.err != nil {
		return firstRow{err: s.err}
	}
	return o.db.QueryRow(ctx, s.SQL(sql), args...)
}

func (oneRow) Exec(context.Context, string, ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, errors.ErrUnsupported
}

func (oneRow) Query(context.Context, string, ...any) (pgx.Rows, error) {
	return nil, errors.ErrUnsupported
}
