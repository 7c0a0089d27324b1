package sqlapps_test

import (
	"context"
	"database/sql"

	"gorm.io/gorm"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// onceGORM is ledger.OnceSQL for a function that uses GORM.
func onceGORM(ctx context.Context, db *gorm.DB, key string, fn func(tx *gorm.DB) error, opts ...ledger.Option) error {
	sqlDB, err := db.DB()
	if err != nil {
		return err
	}
	return ledger.OnceSQL(ctx, sqlDB, key, func(ctx context.Context, sqlTx *sql.Tx) error {
		tx := db.WithContext(ctx) // a copy, so the next line leaves db as it was
		tx.Statement.ConnPool = sqlTx
		return fn(tx)
	}, opts...)
}

var Receipt = worker.Kind[string]{Name: "receipt"}

func recordPayment(ctx context.Context, db *gorm.DB, p *payment) error {
	return onceGORM(ctx, db, "record", func(tx *gorm.DB) error {
		if err := tx.Create(p).Error; err != nil {
			return err
		}
		_, err := Receipt.Enqueue(ctx, worker.SQL(tx.Statement.ConnPool), p.ID.String())
		return err
	}, ledger.Scope("payment:"+p.ID.String()))
}
