package sqlapps_test

import (
	"context"
	"database/sql"

	"gorm.io/gorm"

	"github.com/fencepost-go/fencepost/ledger"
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
