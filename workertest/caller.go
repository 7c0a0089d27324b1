package workertest

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
)

// CallerScenario is the starting point of one run of [SweepCaller].
type CallerScenario struct {
	// Pool is the pool that the code gives to ledger.With.
	Pool *pgxpool.Pool
	// Call is the code under test, such as a consumer's handling of one message. It
	// is called again for each retry. Its ledger calls must use a context derived from ctx.
	Call func(ctx context.Context) error
	// Check returns an error if the invariant is broken. It is called when all the
	// attempts have ended, with the error of the last one that no fault struck.
	Check func(ctx context.Context, callErr error) error
	// Close, if set, is called when the run is over.
	Close func()
}

// SweepCaller is [Sweep] for code that calls ledger.With outside a job. It plays a
// broker that delivers a message again after a fault, and after an error for up to
// five attempts in a row. The last boundary is after Call has returned, where the
// acknowledgement is lost.
//
// A fault ends every request, and every ledger call outside a job, in the database.
func SweepCaller(ctx context.Context, setup func(ctx context.Context) (CallerScenario, error)) ([]Trial, error) {
	if setup == nil {
		return nil, errNoSetup
	}
	return sweep(func(at strikeAt) (played, error) {
		scenario, err := setup(ctx)
		if scenario.Close != nil {
			defer scenario.Close()
		}
		switch {
		case err != nil:
			return played{}, fmt.Errorf("set up: %w", err)
		case scenario.Check == nil:
			return played{}, errNoCheck
		case scenario.Pool == nil || scenario.Call == nil:
			return played{}, errors.New("the scenario's Pool or Call is nil")
		}
		c := client[error]{
			strikeAt: at, pool: scenario.Pool, send: scenario.Call, check: scenario.Check,
			failed: func(err error) bool { return err != nil },
			end:    "after the call, before its acknowledgement",
		}
		return c.play(ctx)
	})
}
