package encryption_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/workflow"
)

func TestDoctorFindsAProgramThatLacksTheKeys(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	write := func(db *pgxpool.Pool, name string) {
		harness.Enqueue(t, db, pay, planted)
		_, err := remember(ledger.With(ctx, db), name, planted)
		_, sendErr := workflow.Signal[card]{Name: "paid"}.Send(ctx, db, name, planted)
		harness.Must(t, errors.Join(err, sendErr))
		post(ctx, e, db, name, "body", answerWithSecret)
	}
	warnings := func() string {
		findings, err := admin.Doctor(ctx, e.DB)
		harness.Must(t, err)
		var all []string
		for _, f := range findings {
			if f.Check == "encryption" && f.Severity != admin.SeverityOK {
				all = append(all, strings.Replace(f.Message, " were stored in plain text after encryption began", "", 1))
			}
		}
		return strings.ReplaceAll(strings.Join(all, ", "), " in the last hour", "")
	}

	write(e.DB, "before")
	harness.WantEqual(t, "without keys", warnings(), "")
	write(pool(e, newKey), "encrypted")
	harness.WantEqual(t, "once the keys are in use", warnings(), "")
	write(e.DB, "after")
	harness.WantEqual(t, "after a program without them", warnings(),
		`jobs of kind "pay": 1, responses with status "200": 1, results of ledger key "remember": 1, signals named "paid": 1`)
}
