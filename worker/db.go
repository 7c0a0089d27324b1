package worker

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
)

// DB is where jobs are enqueued: a pgx.Tx, *pgx.Conn or *pgxpool.Pool, or what
// [SQL] returns.
type DB interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// SQLQuerier is a *sql.Tx, *sql.Conn or *sql.DB, or one of their wrappers, such
// as *sqlx.Tx or GORM's tx.Statement.ConnPool.
type SQLQuerier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// SQL lets a database/sql transaction or database enqueue jobs, whatever its
// PostgreSQL driver.
func SQL(q SQLQuerier) DB {
	if q == nil {
		return nil
	}
	return sqlDB{q}
}

type sqlDB struct{ q SQLQuerier }

func (db sqlDB) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	return scanFunc(func(dest ...any) error {
		rows, err := db.q.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		err = pgx.ErrNoRows
		if rows.Next() {
			err = rows.Scan(dest...)
		}
		// Outside a transaction, a failed commit shows only once the rows are closed.
		if failure := errors.Join(rows.Close(), rows.Err()); failure != nil {
			return failure
		}
		return err
	})
}

type scanFunc func(dest ...any) error

func (f scanFunc) Scan(dest ...any) error { return f(dest...) }
