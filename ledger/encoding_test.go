package ledger_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
)

func TestAnOutcomeIsRecordedInAnEncodingThatCannotHoldItsText(t *testing.T) {
	t.Parallel()
	const text = "€😀"
	admin, name := testdb.Empty(t), "latin1_"+strings.ToLower(rand.Text())
	testdb.Exec(t, admin, "CREATE DATABASE "+name+" TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
	t.Cleanup(func() {
		_, err := admin.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)")
		harness.Must(t, err)
	})
	pool := testdb.Connect(t, testdb.URLOf(admin), func(cfg *pgxpool.Config) {
		cfg.ConnConfig.Database, cfg.ConnConfig.RuntimeParams["client_encoding"] = name, "UTF8"
	})
	harness.Must(t, migrations.Up(t.Context(), pool))
	e := &env{Env: harness.On(t, pool), pool: pool}
	e.cfg.Logger = e.Logs.Logger()
	a := e.start()

	var p provider
	refusal := ledger.NotApplied(errors.New(text))
	harness.WantIs(t, p.send(a, "k", refusal), refusal)
	e.Want(`not_applied \u20ac\ud83d\ude00`, "SELECT state || ' ' || last_error FROM fencepost.side_effects")
	for range 2 {
		got, err := ledger.External(a.ctx, "k", answer(&p, text, nil))
		harness.Must(t, err)
		harness.WantEqual(t, "result", got, text)
	}
	harness.WantEqual(t, "calls", len(p.calls), 2)
}
