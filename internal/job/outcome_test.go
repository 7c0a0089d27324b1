package job_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/retry"
)

var errBoom = errors.New("boom")

// describe renders the outcome of a handler that returned err.
func describe(err, cause error) string {
	out := job.Classify(err, cause, 1, job.Rules{Timeout: time.Minute, Retry: retry.Constant(time.Hour)})
	return fmt.Sprintf("%s %q refund=%t delay=%s failed=%t", out.Reason, out.State, out.Refund, out.Delay, out.Failed())
}

func TestClassify(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		err, cause error
		want       string
	}{
		{nil, job.ErrLeaseLost, `success "completed" refund=false delay=0s failed=false`},
		{errBoom, job.ErrLeaseLost, `stale "" refund=false delay=0s failed=false`},
		{errBoom, nil, `error "queued" refund=false delay=1h0m0s failed=true`},
		{retry.After(errBoom, time.Second), nil, `error "queued" refund=false delay=1s failed=true`},
		{retry.Permanent(errBoom), nil, `error "dead" refund=false delay=1h0m0s failed=true`},
		{errBoom, context.DeadlineExceeded, `timeout "queued" refund=false delay=1h0m0s failed=true`},
		{errBoom, job.ErrShutdown, `shutdown "queued" refund=true delay=-1s failed=false`},
		{job.Panicked("oops"), nil, `panic "queued" refund=false delay=1h0m0s failed=true`},
		{(*fs.PathError)(nil), nil, `panic "queued" refund=false delay=1h0m0s failed=true`},
		{job.CancelError{Reason: errBoom}, job.ErrShutdown, `cancelled "cancelled" refund=false delay=1h0m0s failed=false`},
		{errors.Join(job.ErrInDoubt, errBoom), nil, `in_doubt "dead" refund=false delay=1h0m0s failed=true`},
		{errors.Join(job.SnoozeError{}, errBoom), nil, `error "queued" refund=false delay=1h0m0s failed=true`},
		{errors.Join(job.SnoozeError{}, retry.Permanent(errBoom)), nil, `error "dead" refund=false delay=1h0m0s failed=true`},
		{errors.Join(job.SnoozeError{}, job.SnoozeError{}), nil, `snoozed "queued" refund=true delay=0s failed=false`},
		{fmt.Errorf("later: %w", job.SnoozeError{Delay: time.Minute}), nil, `snoozed "queued" refund=true delay=1m0s failed=false`},
	} {
		if got := describe(c.err, c.cause); got != c.want {
			t.Errorf("%v, with the cause %v:\n got %s\nwant %s", c.err, c.cause, got, c.want)
		}
	}
}
