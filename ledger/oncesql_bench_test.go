package ledger_test

import (
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
)

// BenchmarkOnceByDriver reports the median time of a call that inserts a row. The
// forms take turns, so that other work on the machine slows them all alike.
func BenchmarkOnceByDriver(b *testing.B) {
	e := harness.New(b)
	e.Exec("CREATE TABLE entries (note text NOT NULL)")
	e.Enqueue()
	e.Start(harness.OneSlotNoPoll, e.Steered)
	ctx := e.NextAttempt().Ctx

	errorOf := func(_ int, err error) error { return err }
	forms := map[string]func(key string) error{
		"Once":      func(key string) error { return ledger.Once(ctx, key, write("row")) },
		"OnceValue": func(key string) error { return errorOf(ledger.OnceValue(ctx, key, yield("row", 1))) },
	}
	for name, driver := range map[string]string{"pgx": "pgx", "pq": "postgres"} {
		db, err := sql.Open(driver, e.URL)
		harness.Must(b, err)
		b.Cleanup(func() { harness.Must(b, db.Close()) })
		forms["OnceSQL-"+name] = func(key string) error { return ledger.OnceSQL(ctx, db, key, writeSQL("row")) }
		forms["OnceValueSQL-"+name] = func(key string) error { return errorOf(ledger.OnceValueSQL(ctx, db, key, yieldSQL("row", 1))) }
	}

	times := map[string][]time.Duration{}
	for i := 0; b.Loop(); i++ {
		for name, call := range forms {
			for j := range 10 {
				key, began := fmt.Sprint(name, i, "/", j), time.Now()
				harness.Must(b, call(key))
				times[name] = append(times[name], time.Since(began))
			}
		}
	}
	for name, took := range times {
		slices.Sort(took)
		b.ReportMetric(float64(took[len(took)/2].Microseconds()), "µs/"+name)
	}
}
