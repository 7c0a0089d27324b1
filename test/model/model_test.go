package model

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"pgregory.net/rapid"

	effects "github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, and overrides these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	testdb.Main(m)
}

// world is the model, and the database that must agree with it.
type world struct {
	pool *pgxpool.Pool
	q    *store.Queries
	env  *effects.Env

	jobs     []*job // by id
	attempts []*attempt
	effects  map[effects.ID]*effect
	// shared is the scope that all owners use.
	shared string
	// outside is nil in a world that has only jobs.
	outside *outside
	// values counts the results handed out, so that no two are alike.
	values int
	// depth is how many ledger calls the present step is inside.
	depth int
	seen  map[event]int
}

type step = func(*rapid.T)

// event is a branch of the model, which a test that proves anything has to reach.
type event string

func (w *world) saw(e event) { w.seen[e]++ }

func TestTheDatabaseFollowsTheModel(t *testing.T) {
	explore(t, testdb.New(t), slices.Concat(jobEvents, ledgerEvents), func(*rapid.T, *world) {})
}

// explore runs worlds that prepare has adjusted, and fails unless they reach each of the events.
func explore(t *testing.T, pool *pgxpool.Pool, events []event, prepare func(*rapid.T, *world)) {
	testdb.Exec(t, pool, `CREATE TABLE entries (scope text, key text, value integer)`)
	env := &effects.Env{Pool: pool, Report: report.New(slog.New(slog.DiscardHandler), nil)}
	seen := map[event]int{}
	rapid.Check(t, func(t *rapid.T) {
		w := &world{pool: pool, q: store.New(pool), env: env, effects: map[effects.ID]*effect{}, shared: "shared", seen: seen}
		w.exec(t, `DELETE FROM fencepost.jobs; DELETE FROM fencepost.requests; DELETE FROM fencepost.effect_users;
			DELETE FROM fencepost.side_effects; DELETE FROM entries`)
		prepare(t, w)
		t.Repeat(map[string]step{"step": func(t *rapid.T) { w.take(t, w.allSteps()) }, "": w.compare})
	})
	t.Log(seen)
	for _, e := range events {
		if seen[e] == 0 && !t.Failed() {
			t.Errorf("no run reached %q", e)
		}
	}
}

// take draws one of the steps. Those that need an owner first get one, so that few are wasted.
func (w *world) take(t *rapid.T, steps []step) {
	if !slices.ContainsFunc(w.attempts, (*attempt).live) && w.depth == 0 {
		w.enqueue(t)
		w.claim(t)
	}
	if len(w.attempts) > 0 {
		pick(t, "step", steps)(t)
	}
}

// pick is even-handed, whereas rapid's own draws favour small values.
func pick[T any](t *rapid.T, label string, from []T) T {
	n := rapid.Custom(func(t *rapid.T) (n int) {
		for range 8 {
			if n *= 2; rapid.Bool().Draw(t, "bit") {
				n++
			}
		}
		return n % len(from)
	}).Draw(t, label)
	return from[n]
}

func oneIn(t *rapid.T, label string, n int) bool {
	return pick(t, label, append(make([]bool, n-1), true))
}

func (w *world) allSteps() []step {
	if w.outside != nil {
		return slices.Concat(w.ownerSteps(), w.ledgerSteps(), w.ledgerSteps(), []step{w.nextScope})
	}
	return slices.Concat(w.ownerSteps(), w.ledgerSteps())
}

// ownerSteps change who owns what, and make no ledger call.
func (w *world) ownerSteps() []step {
	if w.outside != nil {
		return slices.Concat([]step{w.claim, w.complete, w.fail, w.expire, w.reap}, w.requestSteps())
	}
	return w.jobSteps()
}

// meanwhile takes a few steps while a ledger call is under way.
func (w *world) meanwhile(t *rapid.T, steps []step) {
	w.depth++
	defer func() { w.depth-- }()
	for w.depth <= 2 && oneIn(t, "something happens meanwhile", 2) {
		w.take(t, steps)
		w.compare(t)
	}
}

func (w *world) compare(t *rapid.T) {
	var want []string
	for _, j := range w.jobs {
		want = append(want, j.String())
	}
	if w.outside != nil {
		for _, r := range w.outside.requests {
			want = append(want, r.String())
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(w.effects), byScopeAndKey) {
		want = append(want, w.effects[id].String())
	}
	var got []string
	must(t, w.pool.QueryRow(t.Context(), `SELECT ARRAY(`+describeJobs+`) || ARRAY(`+describeRequests+`) || ARRAY(`+describeEffects+`)`).Scan(&got))
	if !slices.Equal(got, want) {
		t.Fatalf("the database has\n%q\nand the model\n%q", got, want)
	}
	// What Once wrote is there exactly if its ledger row is, and once.
	var strays int
	must(t, w.pool.QueryRow(t.Context(), `WITH recorded AS (
			SELECT scope::text, key::text, result::text::integer FROM fencepost.side_effects WHERE method = 'once')
		SELECT count(*) FROM ((TABLE entries EXCEPT ALL TABLE recorded) UNION ALL (TABLE recorded EXCEPT ALL TABLE entries)) odd`).Scan(&strays))
	equal(t, "entries that do not match the ledger", strays, 0)
}

func byScopeAndKey(a, b effects.ID) int {
	return cmp.Or(cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Key, b.Key))
}

func (w *world) exec(t *rapid.T, sql string, args ...any) {
	t.Helper()
	_, err := w.pool.Exec(t.Context(), sql, args...)
	must(t, err)
}

func must(t *rapid.T, err error) {
	t.Helper()
	is(t, err, nil)
}

func is(t *rapid.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func equal[T comparable](t *rapid.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
