package ledger_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

var levels = []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}

func TestOnceReplaysAcrossCallsRetriesAndTakeovers(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	call := func(a *attempt, note string) {
		t.Helper()
		v, err := ledger.OnceValue(a.ctx, "k", yield(note, note))
		harness.Must(t, err)
		harness.WantEqual(t, "value", v, "first")
	}
	call(a, "first")
	call(a, "again")
	a = a.retry()
	call(a, "retry")
	call(a.takeOver(), "successor")
	e.wantEntries("first")
	e.Want("1", "SELECT fencing_token FROM fencepost.side_effects")
}

func TestOnceRollsBackOnErrorOrPanicAndFreesTheKey(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	harness.WantIs(t, ledger.Once(a.ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
		harness.Must(t, write("failed")(ctx, tx))
		return errBoom
	}), errBoom)
	for _, sql := range []string{"", "SELECT generate_series(1, 100000)"} {
		harness.WantEqual(t, "panic", panicOf(func() {
			_ = ledger.Once(a.ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
				harness.Must(t, write("panicked")(ctx, tx))
				if sql != "" {
					_, _ = tx.Query(ctx, sql) // leaves the connection busy
				}
				panic("ouch")
			})
		}), "ouch")
	}
	harness.Must(t, ledger.Once(a.ctx, "k", write("kept")))
	e.wantEntries("kept")
}

func TestOnceFailsIfItsFunctionSwallowsAnSQLError(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	err := ledger.Once(e.start().ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
		harness.Must(t, write("half")(ctx, tx))
		_, _ = tx.Exec(ctx, "SELECT 1/0")
		return nil
	})
	if err == nil {
		t.Error("Once returned nil for a transaction that had failed")
	}
	e.wantEntries()
	e.wantState("k", "")
}

func TestAKeyBelongsToItsJobUnlessScoped(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a, b := e.start(), e.start()
	harness.Must(t, ledger.Once(a.ctx, "k", write("a")))
	harness.Must(t, ledger.Once(b.ctx, "k", write("b")))
	harness.Must(t, ledger.Once(a.ctx, "k", write("one"), ledger.Scope("invoice:1")))
	harness.Must(t, ledger.Once(b.ctx, "k", write("two"), ledger.Scope("invoice:2")))
	a.finish(nil)
	e.Exec("DELETE FROM fencepost.jobs WHERE id = $1", a.claim.JobID)
	harness.Must(t, ledger.Once(b.ctx, "k", write("duplicate"), ledger.Scope("invoice:1")))
	e.wantEntries("a", "b", "one", "two")
}

func TestRivalsForAKeyWaitForTheFirst(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	first, rivals := e.start(), []*attempt{e.start(), e.start(), e.start()}
	for _, level := range levels {
		for _, firstErr := range []error{nil, errBoom} {
			e.Exec("DELETE FROM entries")
			opts := []ledger.Option{ledger.Scope(fmt.Sprint(level, firstErr)), ledger.Isolation(level)}
			values := make(chan string, len(rivals))
			_, err := ledger.OnceValue(first.ctx, "k", func(ctx context.Context, tx pgx.Tx) (string, error) {
				for i, rival := range rivals {
					go func() {
						note := fmt.Sprint("rival", i)
						v, err := ledger.OnceValue(rival.ctx, "k", yield(note, note), opts...)
						if err != nil {
							t.Errorf("%s: %v", level, err)
						}
						values <- v
					}()
				}
				e.awaitWaiters(len(rivals))
				harness.Must(t, write("first")(ctx, tx))
				return "first", firstErr
			}, opts...)
			harness.WantIs(t, err, firstErr)
			winner := <-values
			harness.WantEqual(t, "the first caller won", winner == "first", firstErr == nil)
			for range len(rivals) - 1 {
				harness.WantEqual(t, "a rival's value", <-values, winner)
			}
			e.wantEntries(winner)
		}
	}
}

func TestIsolationIsAsAskedWhateverTheServerDefault(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.Exec(`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database()); END $$`)
	a := e.start()
	show := func(ctx context.Context, tx pgx.Tx) (level pgx.TxIsoLevel, err error) {
		a.renew() // after the snapshot, which must not fail the commit
		err = tx.QueryRow(ctx, "SHOW transaction_isolation").Scan(&level)
		return level, err
	}
	got, err := ledger.OnceValue(a.ctx, "default", show)
	harness.Must(t, err)
	harness.WantEqual(t, "the default level", got, pgx.ReadCommitted)
	for _, level := range levels {
		got, err := ledger.OnceValue(a.ctx, string(level), show, ledger.Isolation(level))
		harness.Must(t, err)
		harness.WantEqual(t, "level", got, level)
	}
}

func TestASerializationFailureOfTheUsersOwnIsAnOrdinaryError(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.Exec("INSERT INTO entries VALUES ('old')")
	a := e.start()
	err := ledger.Once(a.ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
		e.Exec("UPDATE entries SET note = 'theirs'")
		_, err := tx.Exec(ctx, "UPDATE entries SET note = 'ours'")
		return err
	}, ledger.Isolation(pgx.RepeatableRead))
	harness.WantEqual(t, "SQLSTATE 40001", strings.Contains(fmt.Sprint(err), "40001"), true)
	harness.WantEqual(t, "state", a.finish(err).State, "queued")
}

func TestAKeyUsedForAnotherInputIsAMismatch(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	harness.Must(t, ledger.Once(a.ctx, "k", write("100"), ledger.Fingerprint(map[string]int64{"cents": 1 << 53, "id": 7})))
	harness.Must(t, ledger.Once(a.ctx, "k", write("same"), ledger.Fingerprint(map[string]int64{"id": 7, "cents": 1 << 53})))
	harness.Must(t, ledger.Once(a.ctx, "k", write("none")))
	err := ledger.Once(a.ctx, "k", write("other"), ledger.Fingerprint(map[string]int64{"cents": 1<<53 + 1, "id": 7}))
	harness.WantIs(t, err, ledger.ErrMismatch)
	refused(t, err, "another fingerprint")
	e.wantEntries("100")

	var p provider
	harness.WantIs(t, p.send(a, "call", errBoom, ledger.Fingerprint(100)), errBoom)
	harness.WantIs(t, p.send(a, "call", nil, ledger.Fingerprint(200)), ledger.ErrMismatch)
	harness.Must(t, p.send(a, "call", nil, ledger.Fingerprint(100)))
	harness.WantIs(t, p.send(a, "call", nil, ledger.Fingerprint(200)), ledger.ErrMismatch)
	harness.WantEqual(t, "calls", len(p.calls), 2)
}

func TestOnceAndExternalDoNotShareAKey(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	harness.Must(t, ledger.Once(a.ctx, "once", write("once")))
	harness.WantIs(t, p.send(a, "once", nil), ledger.ErrMismatch)
	harness.Must(t, p.send(a, "done", nil))
	harness.WantIs(t, p.send(a, "unknown", errBoom), errBoom)
	harness.WantIs(t, ledger.Once(a.ctx, "done", write("mixed")), ledger.ErrMismatch)
	harness.WantIs(t, ledger.Once(a.ctx, "unknown", write("mixed")), ledger.ErrMismatch)
	_, err := ledger.OnceValue(a.ctx, "once", yield("mixed", 1))
	harness.WantIs(t, err, ledger.ErrMismatch)
	e.wantEntries("once")
	harness.WantEqual(t, "calls", len(p.calls), 2)
}

func TestAJobEnqueuedThroughTxIsEnqueuedOnce(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	receipt := worker.Kind[string]{Name: "receipt"}
	enqueue := func(note string, then func() error) func(context.Context, pgx.Tx) error {
		return func(ctx context.Context, tx pgx.Tx) error {
			_, err := receipt.Enqueue(ctx, tx, note)
			harness.Must(t, err)
			return then()
		}
	}
	a := e.start()
	harness.WantIs(t, ledger.Once(a.ctx, "k", enqueue("failed", func() error { return errBoom })), errBoom)
	harness.WantIs(t, ledger.Once(a.ctx, "k", enqueue("stale", func() error { a.loseJob(); return nil })), ledger.ErrLeaseLost)
	b := e.resume(a.claim.JobID)
	harness.Must(t, ledger.Once(b.ctx, "k", enqueue("kept", func() error { return nil })))
	harness.Must(t, ledger.Once(b.retry().ctx, "k", enqueue("replayed", func() error { return nil })))
	workertest.AssertEnqueued(t, e.DB, receipt, "kept")
}

func TestResultsComeBackAsStored(t *testing.T) {
	t.Parallel()
	type result struct {
		ID     int64
		Loose  any
		Text   string
		Raw    json.RawMessage
		Hidden string `json:"-"`
	}
	in := result{ID: 1<<53 + 1, Loose: int64(1<<53 + 1), Text: "a\x00b'\\é", Raw: json.RawMessage(`{"z":"\ud800","a":1e999999}`), Hidden: "x"}
	want := result{ID: in.ID, Loose: json.Number("9007199254740993"), Text: in.Text, Raw: in.Raw}

	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			e := newEnv(t)
			e.inMode(mode)
			a := e.start()
			var p provider
			for range 2 {
				once, err := ledger.OnceValue(a.ctx, "once", yield("once", in))
				harness.Must(t, err)
				external, err := ledger.External(a.ctx, "external", answer(&p, in, nil))
				harness.Must(t, err)
				if !reflect.DeepEqual(once, want) || !reflect.DeepEqual(external, want) {
					t.Errorf("got %+v and %+v, want %+v", once, external, want)
				}
				none, err := ledger.OnceValue(a.ctx, "nil", yield[*result]("nil", nil))
				harness.Must(t, err)
				harness.WantEqual(t, "a nil result", none, nil)
				none, err = ledger.External(a.ctx, "nil call", answer[*result](&p, nil, nil))
				harness.Must(t, err)
				harness.WantEqual(t, "a nil result", none, nil)
			}
			e.wantEntries("nil", "once")
			harness.WantEqual(t, "calls", len(p.calls), 2)
		})
	}
}

func TestAResultThatCannotBeStoredRollsTheEffectBack(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	fits := strings.Repeat("x", 1<<20-2)
	_, err := ledger.OnceValue(a.ctx, "k", yield("large", fits+"x"))
	refused(t, err, "1048577 bytes as JSON; the limit is 1048576")
	_, err = ledger.OnceValue(a.ctx, "k", yield("nan", math.NaN()))
	refused(t, err, "encode the result")
	_, err = ledger.OnceValue(a.ctx, "k", yield("bytes", "\xff"))
	refused(t, err, "UTF-8")
	_, err = ledger.OnceValue(a.ctx, "k", yield("interface", errBoom))
	refused(t, err, "cannot be read back")

	v, err := ledger.OnceValue(a.ctx, "k", yield("fits", fits))
	harness.Must(t, err)
	harness.WantEqual(t, "length", len(v), len(fits))
	_, err = ledger.OnceValue(a.ctx, "k", yield("another type", 1))
	refused(t, err, "the stored result")
	e.wantEntries("fits")
}
