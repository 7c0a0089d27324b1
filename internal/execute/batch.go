package execute

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Batching is how the jobs of a kind are run together.
type Batching struct {
	Size int
	Wait time.Duration
	// Key, unless nil, returns the group of stored args, or false if they have none.
	Key func(args []byte) (string, bool)
	// Work returns an error for each attempt, which may be a [Regroup] from [CallBatch].
	Work func(ctx context.Context, attempts []*Attempt) []error
}

// Regroup stands in for the error of a job whose batch failed without showing that the
// job was to blame. The job keeps its lease, and runs again with those that have the same value.
type Regroup int

// The ways to regroup.
const (
	Together Regroup = iota + 1
	FirstHalf
	SecondHalf
)

func (Regroup) Error() string {
	return "fencepost: the job's batch failed, and the job will run in another"
}

// Unwrap makes middleware see a pause, and not a failure.
func (Regroup) Unwrap() error { return job.SnoozeError{} }

func regroupOf(err error) Regroup {
	r, _ := err.(Regroup) //nolint:errorlint // only CallBatch's own value counts
	return r
}

// IsRegroup reports whether err is a [Regroup].
func IsRegroup(err error) bool { return regroupOf(err) != 0 }

// Hold has a claimed job's lease renewed until [Runner.StartBatch] runs it. Only the dispatcher's goroutine may call it.
func (r *Runner) Hold(ctx context.Context, row *store.ClaimRow, leaseToken int64, sent time.Time) *Attempt {
	if r.gathering == nil {
		r.gathering = &Execution{runner: r, ctx: context.WithoutCancel(ctx), cancel: func(error) {}, decided: true}
	}
	a := r.gathering.newAttempt(row, leaseToken, sent, noDeadline)
	a.Hold()
	a.Log(a.Context(), slog.LevelDebug, "lease_acquired")
	return a
}

// StartBatch runs h for attempts that came from [Runner.Hold], or that were told to regroup.
func (r *Runner) StartBatch(ctx context.Context, h *Handler, attempts []*Attempt) *Execution {
	x := &Execution{runner: r, handler: h, began: time.Now(), Attempts: attempts}
	x.setContext(ctx)
	for _, a := range attempts {
		if a.Regroup != 0 {
			a.result.Store(nil)
			a.progress.Store(nil)
			a.Calls().Restart()
		}
		a.execution.Store(x)
	}
	go x.runTimed()
	return x
}

// Handler returns the handler that the execution calls.
func (x *Execution) Handler() *Handler { return x.handler }

// AttemptsFrom returns all the attempts of the execution whose handler was given ctx.
func AttemptsFrom(ctx context.Context) []*Attempt {
	owner := effect.OwnerFrom(ctx)
	if batch, ok := owner.(*effect.BatchOwner); ok {
		owner = batch.First()
	}
	if a, ok := owner.(*Attempt); ok {
		return a.execution.Load().Attempts
	}
	return nil
}

// classifyBatch is classify for a batch handler. Without each, it ended with err outside [CallBatch].
func (x *Execution) classifyBatch(err error, each []error, cause error) []job.Outcome {
	if each == nil {
		each = blame(x.Attempts, nil, err, cause)
	}
	outcomes := make([]job.Outcome, len(x.Attempts))
	for i, a := range x.Attempts {
		if IsRegroup(each[i]) {
			outcomes[i].Err = each[i]
		} else {
			outcomes[i] = a.classify(each[i], cause, x.handler.Rules)
		}
	}
	return outcomes
}

// Call is one call of a batch handler.
type Call struct {
	*effect.BatchOwner
	// Values has, by job, the context that the job's middleware passed on. It may be nil.
	Values map[int64]context.Context

	mu       sync.Mutex
	outcomes map[int64]error
}

type callKey struct{}

// CallFrom returns the call whose handler was given ctx, or nil.
func CallFrom(ctx context.Context) *Call {
	c, _ := ctx.Value(callKey{}).(*Call)
	return c
}

// SetOutcome gives one job an error of its own, or nil, whatever the handler returns.
func (c *Call) SetOutcome(jobID int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outcomes == nil {
		c.outcomes = map[int64]error{}
	}
	c.outcomes[jobID] = err
}

// CallBatch calls fn in a context whose ledger calls act for the attempts, and returns an error for each.
func CallBatch(ctx context.Context, attempts []*Attempt, values map[int64]context.Context, fn func(context.Context) error) (each []error) {
	members := make([]effect.Owner, len(attempts))
	var tags []string
	for i, a := range attempts {
		members[i], tags = a, append(tags, a.Job.Tags...)
	}
	c := &Call{BatchOwner: effect.NewBatchOwner(members, tags), Values: values}
	for _, a := range attempts {
		a.call.Store(c.BatchOwner)
	}
	var err error
	defer func() {
		if p := recover(); p != nil {
			err = job.Panicked(p)
		}
		c.Share()
		c.mu.Lock()
		defer c.mu.Unlock()
		each = blame(attempts, c.outcomes, err, context.Cause(ctx))
	}()
	err = fn(context.WithValue(effect.WithOwner(ctx, c.BatchOwner), callKey{}, c))
	return nil
}

// blame gives each attempt its error. own has those that the handler gave to single jobs, and
// err is for the rest. A failure is a job's own only if no other job can have caused it.
func blame(attempts []*Attempt, own map[int64]error, err, cause error) []error {
	each := make([]error, len(attempts))
	reason, named := reasonFor(err, cause)
	forAll := reason == job.ReasonSuccess || reason == job.ReasonSnoozed || reason == job.ReasonShutdown ||
		reason == job.ReasonError && job.NamesDelay(err) // a provider that asks for a pause must not get the halves at once
	// Whatever failed may not fail again without a job that was lost, or that has been named.
	explained := len(named) > 0 || slices.ContainsFunc(attempts, (*Attempt).Lost)
	var rest []int
	for i, a := range attempts {
		if e, ok := own[a.JobID]; ok {
			each[i] = e
		} else if e, ok := named[a.JobID]; ok {
			each[i] = e
		} else if each[i] = err; !a.Lost() && (!forAll || len(named) > 0) {
			rest = append(rest, i)
		}
	}
	if len(attempts) == 1 {
		return each
	}
	for n, i := range rest {
		switch {
		case explained && len(rest) < len(attempts):
			each[i] = Together
		case n < len(rest)/2:
			each[i] = FirstHalf
		default:
			each[i] = SecondHalf
		}
	}
	return each
}

// reasonFor also returns the errors of the jobs that err names.
func reasonFor(err, cause error) (reason string, named map[int64]error) {
	// The error's own methods run here, and one on a nil pointer may panic.
	defer func() {
		if recover() != nil {
			reason = job.ReasonPanic
		}
	}()
	if items, ok := errors.AsType[*job.ItemsError](err); ok {
		named = items.ByJob
	}
	return job.ReasonFor(err, cause), named
}
