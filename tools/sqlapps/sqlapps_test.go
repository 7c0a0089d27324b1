// These tests use ledger.OnceSQL as applications do, through GORM and through
// code that sqlc generates. They are here so that the library requires neither.
package sqlapps_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/uuid"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"go.uber.org/goleak"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/tools/sqlapps/books"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) {
	// Nothing stops the goroutine of GORM's statement cache.
	testdb.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

var errBoom = errors.New("boom")

// app is a running job, and a *sql.DB of one connection: a statement that misses the transaction hangs.
type app struct {
	*harness.Env
	db  *sql.DB
	job *harness.Attempt
}

func eachDriver(t *testing.T, test func(t *testing.T, a app)) {
	t.Parallel()
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			e.Exec(books.Schema)
			db, err := sql.Open(driver, e.URL)
			harness.Must(t, err)
			t.Cleanup(func() { harness.Must(t, db.Close()) })
			db.SetMaxOpenConns(1)
			e.Enqueue()
			e.Start(harness.OneSlotNoPoll, e.Steered)
			test(t, app{e, db, e.NextAttempt()})
		})
	}
}

func eachGORM(t *testing.T, test func(t *testing.T, a app, db *gorm.DB)) {
	t.Parallel()
	for name, cfg := range map[string]gorm.Config{"default": {}, "prepared": {PrepareStmt: true}} {
		t.Run(name, func(t *testing.T) {
			eachDriver(t, func(t *testing.T, a app) {
				cfg := cfg
				cfg.Logger = logger.Discard
				db, err := gorm.Open(postgres.New(postgres.Config{Conn: a.db}), &cfg)
				harness.Must(t, err)
				test(t, a, db)
			})
		})
	}
}

// payment is a row of payments as a GORM model.
type payment struct {
	ID      uuid.UUID
	Amount  string
	Details map[string]int `gorm:"serializer:json"`
	Tags    pq.StringArray `gorm:"type:text[]"`
	PaidAt  time.Time
}

const amount = "12345678901234567890.0000000001"

var (
	paidAt = time.Date(2026, 3, 29, 1, 30, 0, 123456000, time.FixedZone("", 5*3600+1800))
	tags   = []string{"a,b", `"é"`, "NULL", ""}
)

func newPayment(n int) *payment {
	return &payment{ID: uuid.New(), Amount: amount, Details: map[string]int{"n": n}, Tags: tags, PaidAt: paidAt}
}

// wantPayments checks the numbers of the stored payments, and that each has every value intact.
func (a app) wantPayments(numbers string) {
	a.T.Helper()
	a.Want(numbers, `SELECT coalesce(string_agg(CASE WHEN amount = $1::numeric AND tags = $2 AND paid_at = $3
		THEN details ->> 'n' ELSE payments::text END, ' ' ORDER BY details -> 'n'), '') FROM payments`, amount, tags, paidAt)
}

func TestGeneratedCodeWritesOnceAndReplaysItsRow(t *testing.T) {
	eachDriver(t, func(t *testing.T, a app) {
		prepared, err := books.Prepare(t.Context(), a.db)
		harness.Must(t, err)
		for n, q := range []*books.Queries{books.New(a.db), prepared} {
			id := uuid.New()
			for range 2 {
				got, err := ledger.OnceValueSQL(a.job.Ctx, a.db, fmt.Sprint("pay ", n), func(ctx context.Context, tx *sql.Tx) (books.Payment, error) {
					return q.WithTx(tx).AddPayment(ctx, books.AddPaymentParams{
						ID: id, Amount: amount, Details: json.RawMessage(fmt.Sprintf(`{"n": %d}`, n)), Tags: tags, PaidAt: paidAt,
					})
				})
				harness.Must(t, err)
				const format = "%s %s %s %q %s"
				harness.WantEqual(t, "the row", fmt.Sprintf(format, got.ID, got.Amount, got.Details, got.Tags, got.PaidAt.UTC()),
					fmt.Sprintf(format, id, amount, fmt.Sprintf(`{"n":%d}`, n), tags, paidAt.UTC()))
			}
		}
		a.wantPayments("0 1")
	})
}

func TestGORMWritesOnceInsideTheLedgersTransaction(t *testing.T) {
	eachGORM(t, func(t *testing.T, a app, db *gorm.DB) {
		pay := func(end error) error {
			return onceGORM(a.job.Ctx, db, "pay", func(tx *gorm.DB) error {
				// Each of these would begin and commit a transaction of its own, outside of one.
				first, spare := newPayment(0), newPayment(9)
				harness.Must(t, tx.Create(first).Error)
				harness.Must(t, tx.CreateInBatches([]*payment{newPayment(2), spare}, 1).Error)
				harness.Must(t, tx.Delete(spare).Error)
				var read payment
				harness.Must(t, tx.First(&read, "id = ?", first.ID).Error)
				read.Details["n"]++
				harness.Must(t, tx.Save(&read).Error)
				a.wantPayments("")
				return end
			})
		}
		harness.WantIs(t, pay(errBoom), errBoom)
		a.wantPayments("")
		harness.Must(t, pay(nil))
		harness.Must(t, pay(nil))
		harness.Must(t, db.Create(newPayment(3)).Error)
		a.wantPayments("1 2 3")
	})
}

func TestGORMsNestedTransactionIsASavepoint(t *testing.T) {
	eachGORM(t, func(t *testing.T, a app, db *gorm.DB) {
		harness.Must(t, onceGORM(a.job.Ctx, db, "pay", func(tx *gorm.DB) error {
			harness.WantError(t, tx.Transaction(func(tx *gorm.DB) error {
				twice := newPayment(9)
				harness.Must(t, tx.Create(twice).Error)
				return tx.Create(twice).Error
			}), "duplicate key")
			harness.Must(t, tx.Transaction(func(tx *gorm.DB) error { return tx.Create(newPayment(1)).Error }))
			a.wantPayments("")
			return tx.Create(newPayment(2)).Error
		}))
		a.wantPayments("1 2")
	})
}

func TestGORMCannotCommitHalfAnEffect(t *testing.T) {
	eachGORM(t, func(t *testing.T, a app, db *gorm.DB) {
		for _, end := range []func(*gorm.DB) *gorm.DB{(*gorm.DB).Commit, (*gorm.DB).Rollback} {
			err := onceGORM(a.job.Ctx, db, "pay", func(tx *gorm.DB) error {
				harness.Must(t, tx.Create(newPayment(1)).Error)
				end(tx)
				tx.Create(newPayment(2))
				return nil
			})
			harness.WantEqual(t, fmt.Sprintf("%v is permanent", err), retry.IsPermanent(err), true)
		}
		harness.WantIs(t, onceGORM(a.job.Ctx, db, "pay", func(tx *gorm.DB) error { return tx.Begin().Error }), gorm.ErrInvalidTransaction)
		a.wantPayments("")
	})
}

func TestGORMsWritesAreFenced(t *testing.T) {
	eachGORM(t, func(t *testing.T, a app, db *gorm.DB) {
		harness.WantIs(t, onceGORM(context.WithoutCancel(a.job.Ctx), db, "pay", func(tx *gorm.DB) error {
			harness.Must(t, errors.Join(tx.Exec(harness.Untagged).Error, tx.Create(newPayment(1)).Error))
			a.ExpireLease(a.job.ID)
			a.Start(worker.Config{}, harness.Succeed)
			a.AwaitState(a.job.ID, "completed")
			return nil
		}), ledger.ErrLeaseLost)
		a.wantPayments("")
	})
}

func TestRecipeRecordsAndEnqueuesOnceThroughGORM(t *testing.T) {
	eachGORM(t, func(t *testing.T, a app, db *gorm.DB) {
		p := newPayment(1)
		for _, ctx := range []context.Context{ledger.With(t.Context(), a.DB), a.job.Ctx} {
			harness.Must(t, recordPayment(ctx, db, p))
		}
		a.wantPayments("1")
		a.Want("1", `SELECT count(*) FROM fencepost.jobs WHERE kind = 'receipt'`)
	})
}
