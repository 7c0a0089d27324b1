package worker

import (
	"cmp"
	"errors"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/maintain"
)

// Forever is the [Retention] period that turns that pruning off.
const Forever time.Duration = maintain.Forever

// Retention says how long finished work is kept. Every worker prunes the whole
// database by its own values, so give all workers the same.
type Retention struct {
	// Completed, Cancelled and Dead count from when the job finished. The defaults
	// are 7, 7 and 180 days. A job's own ledger rows go with it.
	Completed, Cancelled, Dead time.Duration
	// Scoped is for ledger rows with a named scope, and counts from their last
	// change. The default is Forever: a key that is forgotten can take effect again.
	// A row stays while the job that wrote it exists and has not completed.
	Scoped time.Duration
}

func (r Retention) resolved() (Retention, error) {
	r = Retention{cmp.Or(r.Completed, 7*clock.Day), cmp.Or(r.Cancelled, 7*clock.Day), cmp.Or(r.Dead, 180*clock.Day), cmp.Or(r.Scoped, Forever)}
	return r, errors.Join(
		between("Retention.Completed", r.Completed, time.Nanosecond, Forever),
		between("Retention.Cancelled", r.Cancelled, time.Nanosecond, Forever),
		between("Retention.Dead", r.Dead, time.Nanosecond, Forever),
		between("Retention.Scoped", r.Scoped, time.Nanosecond, Forever),
	)
}
