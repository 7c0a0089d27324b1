package ledger_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
)

func TestACallOutsideAJobSaysSo(t *testing.T) {
	t.Parallel()
	harness.WantIs(t, ledger.Once(t.Context(), "k", write("no")), ledger.ErrNoJob)
	_, err := ledger.OnceValue(t.Context(), "k", yield("no", 1))
	harness.WantIs(t, err, ledger.ErrNoJob)
	var p provider
	_, err = ledger.External(t.Context(), "k", answer(&p, 1, nil))
	harness.WantIs(t, err, ledger.ErrNoJob)
	harness.WantEqual(t, "calls", len(p.calls), 0)
}

func TestACallAfterItsJobHasEndedIsRefused(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	a.finish(nil)
	harness.WantIs(t, ledger.Once(context.WithoutCancel(a.ctx), "k", write("late")), ledger.ErrLeaseLost)
	e.wantEntries()
}

func TestCallsDoNotNest(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	inner := func(ctx context.Context, outer string) {
		refused(t, ledger.Once(ctx, "inner", write("nested")), "inside "+outer)
		_, err := ledger.External(ctx, "inner call", answer(&p, 1, nil))
		refused(t, err, "inside "+outer)
	}
	harness.Must(t, ledger.Once(a.ctx, "once", func(ctx context.Context, tx pgx.Tx) error {
		inner(ctx, `"once"`)
		return write("outer")(ctx, tx)
	}))
	_, err := ledger.External(a.ctx, "call", func(ctx context.Context, _ ledger.Call) (int, error) {
		inner(ctx, `"call"`)
		return 1, nil
	})
	harness.Must(t, err)
	e.wantEntries("outer")
	harness.WantEqual(t, "calls", len(p.calls), 0)
}

func TestBadInputIsRefusedBeforeAnySQL(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	for bad, says := range map[string]string{
		"": "empty", "a\x00b": "NUL", "a\xffb": "UTF-8", strings.Repeat("x", 513): "513 bytes", strings.Repeat("x", 10<<20): "the limit is 512",
	} {
		for _, err := range []error{
			ledger.Once(a.ctx, bad, write("bad")), ledger.Once(a.ctx, "k", write("bad"), ledger.Scope(bad)),
			p.send(a, bad, nil), p.send(a, "k", nil, ledger.Scope(bad)),
		} {
			refused(t, err, says)
			harness.WantEqual(t, "the message is short", len(fmt.Sprint(err)) < 300, true)
		}
	}
	refused(t, ledger.Once(a.ctx, "k", write("bad"), ledger.Scope("fencepost.job:1")), "reserved")
	refused(t, ledger.Once(a.ctx, "k", write("bad"), ledger.Isolation("serializable; COMMIT")), "isolation level")
	refused(t, ledger.Once(a.ctx, "k", write("bad"), ledger.Fingerprint(math.NaN())), "fingerprint")
	refused(t, ledger.Once(a.ctx, "k", nil), "nil")
	refused(t, p.send(a, "k", nil, ledger.ResendWithin(0)), "must be positive")
	refused(t, p.send(a, "k", nil, ledger.AtMostOnce(), ledger.ResendWithin(time.Hour)), "exclude each other")
	refused(t, p.send(a, "k", nil, ledger.ResendWithin(time.Hour), ledger.AtMostOnce()), "exclude each other")
	harness.WantEqual(t, "connections taken", e.pool.Stat().AcquireCount(), 0)

	harness.Must(t, ledger.Once(a.ctx, "k", write("nil option"), nil))
	harness.Must(t, p.send(a, "call", nil, nil))
}

func TestPoliciesAreNotOptionsOfOnce(t *testing.T) {
	t.Parallel()
	option := reflect.TypeFor[ledger.Option]()
	for _, policy := range []reflect.Type{
		reflect.TypeOf(ledger.AtMostOnce).Out(0), reflect.TypeOf(ledger.AtMostOnce()),
		reflect.TypeOf(ledger.ResendWithin).Out(0), reflect.TypeOf(ledger.ResendWithin(time.Hour)),
	} {
		harness.WantEqual(t, policy.String()+" is an Option", policy.AssignableTo(option), false)
	}
	harness.WantEqual(t, "an Option is an ExternalOption", option.AssignableTo(reflect.TypeFor[ledger.ExternalOption]()), true)
}

// The pieces make names that differ only in case, spacing, normal form or where
// the scope ends, and names at the length limit.
func TestNamesAreRefusedOrNeverMerge(t *testing.T) {
	t.Parallel()
	pieces := []string{"a", "a", "A", " ", ":", "\u00e9", "e\u0301", "\ufffd", "\\", "'", "%", "\n", "\x00", "\xff", strings.Repeat("x", 511)}
	random := rand.New(rand.NewPCG(2, 3))
	name := func() (s string, valid bool) {
		for range 1 + random.IntN(2) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s, len(s) <= 512 && utf8.ValidString(s) && !strings.Contains(s, "\x00")
	}
	e := newEnv(t)
	a := e.start()
	first := map[[2]string]int{}
	var refusals, replays int
	for i := range 400 {
		scope, scopeValid := name()
		key, keyValid := name()
		got, err := ledger.OnceValue(a.ctx, key, yield("x", i), ledger.Scope(scope))
		if !scopeValid || !keyValid {
			refusals++
			refused(t, err, "ledger key")
			continue
		}
		harness.Must(t, err)
		id := [2]string{scope, key}
		if _, seen := first[id]; seen {
			replays++
		} else {
			first[id] = i
		}
		harness.WantEqual(t, fmt.Sprintf("the value of %q", id), got, first[id])
	}
	if refusals == 0 || replays == 0 {
		t.Errorf("%d refusals and %d replays; want some of each", refusals, replays)
	}
	e.Want(fmt.Sprint(len(first)), "SELECT count(*) FROM entries")
	for id, i := range first {
		e.Want(fmt.Sprint(i), "SELECT result FROM fencepost.side_effects WHERE scope = $1 AND key = $2", id[0], id[1])
	}
}
