package harness_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// This is the example in the package comment.
func TestTakeover(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	e.Start(harness.OneSlotNoPoll, e.Steered)
	stale := e.NextAttempt()

	e.ExpireLease(id)
	e.Start(worker.Config{}, harness.Charge)
	e.AwaitJob(id, "completed attempt=2 token=2")

	harness.WantIs(t, stale.Charge(), ledger.ErrLeaseLost)
	e.WantCharges(id, "2")
}

// fatalRecorder notes that it was told to end the test, and ends only its goroutine.
type fatalRecorder struct {
	testing.TB
	ended bool
}

func (r *fatalRecorder) Fatal(...any) {
	r.ended = true
	runtime.Goexit()
}

func (r *fatalRecorder) Fatalf(string, ...any) { r.Fatal() }

// Every other test passes just as well if an assertion never fails.
func TestAssertionsEndTheTestWhenTheyDoNotHold(t *testing.T) {
	t.Parallel()
	setup, boom := harness.New(t), errors.New("boom")
	id := setup.Enqueue()
	for name, check := range map[string]func(*harness.Env){
		"Must":                   func(e *harness.Env) { harness.Must(e.T, boom) },
		"WantIs":                 func(e *harness.Env) { harness.WantIs(e.T, errors.New("boom"), boom) },
		"WantError of nil":       func(e *harness.Env) { harness.WantError(e.T, nil) },
		"WantError of two texts": func(e *harness.Env) { harness.WantError(e.T, boom, "boom", "bang") },
		"WantEqual":              func(e *harness.Env) { harness.WantEqual(e.T, "n", 1, 2) },
		"Want":                   func(e *harness.Env) { e.Want("", `SELECT NULL`) },
		"AwaitJob":               func(e *harness.Env) { e.AwaitJob(id, "queued attempt=0 token=1") },
		"WantCharges":            func(e *harness.Env) { e.WantCharges(id, "1") },
		"ExpireLease":            func(e *harness.Env) { e.ExpireLease(id) },
		"Drain":                  func(e *harness.Env) { e.Drain(worker.Config{}, nil) },
		"Start":                  func(e *harness.Env) { e.Start(worker.Config{}, nil) },
		"WantNoLog": func(e *harness.Env) {
			e.Logs.Logger().Info("lease_lost")
			e.WantNoLog("other", "lease_lost")
		},
	} {
		recorder, done := &fatalRecorder{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			check(harness.On(recorder, setup.DB))
		}()
		if testdb.Receive(t, done); !recorder.ended {
			t.Errorf("%s let the test go on", name)
		}
	}
}
