package encryption_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
)

func TestPlainAndOldRowsOpenAndMatchAfterRotation(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	fail := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }
	writers := map[string]*pgxpool.Pool{"plain": pool(e), "old": pool(e, oldKey), "new": pool(e, newKey, oldKey)}
	for name, db := range writers {
		harness.Enqueue(t, db, pay, planted)
		_, err := remember(ledger.With(ctx, db), name, planted)
		harness.Must(t, err)
		post(ctx, e, db, name, "body", answerWithSecret)
		post(ctx, e, db, name+" unfinished", "body", fail)
	}

	rotated := pool(e, newKey, oldKey)
	drain(e, rotated, pay, wantPlanted)
	e.Want("3", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
	for name := range writers {
		got, err := remember(ledger.With(ctx, rotated), name, planted)
		harness.Must(t, err)
		harness.WantEqual(t, name+" result", got, planted)
		_, err = remember(ledger.With(ctx, rotated), name, card{"another"})
		harness.WantIs(t, err, ledger.ErrMismatch)

		for _, c := range []struct {
			key, body string
			handler   http.HandlerFunc
			want      string
		}{
			{name, "body", http.NotFound, "200 replayed=true /cards/" + secret},
			{name, "another", http.NotFound, "422 replayed= "},
			{name + " unfinished", "another", http.NotFound, "422 replayed= "},
			{name + " unfinished", "body", answerWithSecret, "200 replayed= /cards/" + secret},
			{name + " unfinished", "body", http.NotFound, "200 replayed=true /cards/" + secret},
		} {
			w := post(ctx, e, rotated, c.key, c.body, c.handler)
			harness.WantEqual(t, c.key+" with "+c.body,
				fmt.Sprintf("%d replayed=%s %s", w.Code, w.Header().Get("Idempotent-Replayed"), w.Header().Get("Location")), c.want)
		}
	}

	// New rows need only the first key.
	_, err := remember(ledger.With(ctx, pool(e, newKey)), "new", planted)
	harness.Must(t, err)
	// The first release compares this column with its own hash, and would kill the job over anything else.
	e.Want("plain", `SELECT string_agg(scope, ',') FROM fencepost.side_effects WHERE fingerprint IS NOT NULL`)
}

func TestAnOlderKeyringOnlyDecrypts(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	harness.Enqueue(t, pool(e, oldKey), pay, planted)
	current, _ := encryption.ParseKeyring(newKey)
	older, _ := encryption.ParseKeyring(oldKey)
	keys, err := encryption.New(context.Background(), current, older)
	harness.Must(t, err)
	db := e.Pool(func(cfg *pgxpool.Config) { keys.Configure(cfg.ConnConfig) })
	drain(e, db, pay, wantPlanted)

	harness.Enqueue(t, db, pay, planted)
	drain(e, pool(e, newKey), pay, wantPlanted)
	e.Want("2", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
}
