package main

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// The tables have no unique key on an event or an order. Real ones should, but
// here that would hide a duplicate from the audit.

// Account is a merchant's balance.
type Account struct {
	ID    string
	Cents int64
}

// Deposit is money that came in, as a webhook's event reported it.
type Deposit struct {
	ID      int64  `json:"-"`
	Event   string `json:"event"`
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

// Refund is money that was taken from an account, to go back to a customer.
type Refund struct {
	ID      int64
	Account string
	Order   string
	Cents   int64
}

// Receipt says that the provider has paid a refund out.
type Receipt struct {
	ID       int64  `json:"-"`
	RefundID int64  `json:"refund"`
	Payout   string `json:"payout"`
}

// openGORM returns a GORM that borrows its connections from the pool.
func openGORM(pool *pgxpool.Pool) (*gorm.DB, *sql.DB, error) {
	sqlDB := stdlib.OpenDBFromPool(pool)
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: sqlDB}), &gorm.Config{Logger: logger.Discard})
	return db, sqlDB, err
}

// inTx returns a GORM whose statements run in the ledger's transaction.
func inTx(ctx context.Context, db *gorm.DB, sqlTx *sql.Tx) *gorm.DB {
	tx := db.WithContext(ctx) // a copy, so the next line leaves db as it was
	tx.Statement.ConnPool = sqlTx
	return tx
}
