//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// parcel is a result, a payload or a response.
type parcel struct {
	Value  int64
	Secret string
}

var bell = workflow.Signal[parcel]{Name: "bell"}

// fresh returns a value that tells one run of a step's function from another.
func fresh() int64 { return 1 + rand.Int64N(1<<50) }

// writeStep adds a row to chaos.steps. Outside a job, only the job's Args are set.
func writeStep(ctx context.Context, tx pgx.Tx, job worker.Job[task], name string, value int64) (parcel, error) {
	_, err := tx.Exec(ctx, `INSERT INTO chaos.steps VALUES ($1, $2, $3, $4, $5, $6)`, job.Args.Ref, name, job.ID, job.FencingToken, os.Getpid(), value)
	return parcel{value, check.Secret}, err
}

// step is writeStep through the ledger.
func step(ctx context.Context, job worker.Job[task], name string, value int64, opts ...ledger.Option) (parcel, error) {
	return ledger.OnceValue(ctx, name, func(ctx context.Context, tx pgx.Tx) (parcel, error) {
		return writeStep(ctx, tx, job, name, value)
	}, opts...)
}

// journey sleeps, spawns two children, and waits for a signal from the first and then for both.
// Every replay reports what its waits returned.
func (a *app) journey(ctx context.Context, job worker.Job[task]) error {
	ref, began := job.Args.Ref, time.Now()
	if _, err := step(ctx, job, check.StepStart, fresh()); err != nil {
		return err
	}
	if err := workflow.Sleep(ctx, "nap", a.spec.Rules.Nap); err != nil {
		return err
	}
	if _, err := step(ctx, job, check.StepSlept, fresh()); err != nil {
		return err
	}
	parts := []task{{Ref: ref, Secret: check.Secret}, {Ref: ref, Secret: check.Secret, Step: 1, Dwell: 4 * job.Args.Dwell % lease}}
	var timeout time.Duration
	if job.Args.Key == check.Impatient {
		// The signal comes before the deadline, or after it, or at about that time.
		timeout, parts[0].Dwell = beat/2, 20*job.Args.Dwell%lease
	}
	group, err := workflow.Spawn(ctx, "parts", newKind(check.Part, a.spec.Rules), parts)
	if err != nil {
		return err
	}
	rung, err := bell.Wait(ctx, "bell", fmt.Sprint(ref), timeout)
	if err != nil && !errors.Is(err, workflow.ErrTimeout) {
		return err
	}
	a.saw(ref, check.StepSignal, rung.Value, began)

	if _, err := group.Wait(ctx); err != nil {
		return err
	}
	var sum int64
	for child, err := range workflow.Results[parcel](ctx, group) {
		if err != nil {
			return err
		}
		sum += child.Result.Value
	}
	a.saw(ref, check.StepChildren, sum, began)

	if _, err := step(ctx, job, check.StepSignal, rung.Value); err != nil {
		return err
	}
	_, err = step(ctx, job, check.StepChildren, sum)
	return err
}

func (a *app) part(ctx context.Context, job worker.Job[task]) error {
	name := fmt.Sprint(check.StepPart, job.Args.Step)
	result, err := ledger.OnceValue(ctx, name, func(ctx context.Context, tx pgx.Tx) (parcel, error) {
		p, err := writeStep(ctx, tx, job, name, fresh())
		if err == nil && job.Args.Step == 0 {
			_, err = bell.Send(ctx, tx, fmt.Sprint(job.Args.Ref), p)
		}
		return p, err
	})
	if err != nil {
		return err
	}
	return errors.Join(worker.SetResult(ctx, result), a.reach(ctx, afterCommit, job, nil))
}

// saga makes two steps, each after its undo. A doomed one then dies or cancels itself.
func (a *app) saga(ctx context.Context, job worker.Job[task]) error {
	for i := range 2 {
		args := task{Ref: job.Args.Ref, Step: i, Secret: check.Secret}
		if err := workflow.Undo(ctx, fmt.Sprint(check.StepUndo, i), newKind(check.Undo, a.spec.Rules), args); err != nil {
			return err
		}
		// The pause lets a cancellation or a fault come between an undo and its step.
		sleep(ctx, job.Args.Dwell%beat)
		if _, err := step(ctx, job, fmt.Sprint(check.StepDo, i), fresh()); err != nil {
			return err
		}
	}
	switch {
	case job.Args.Key != check.Doomed:
		return nil
	case job.Args.Ref%2 == 0:
		return worker.Cancel(errMishap)
	}
	return retry.Permanent(errMishap)
}

func undo(ctx context.Context, job worker.Job[task]) error {
	done, _, err := workflow.Happened[parcel](ctx, fmt.Sprint(check.StepDo, job.Args.Step), "")
	if err == nil {
		_, err = step(ctx, job, fmt.Sprint(check.StepUndo, job.Args.Step), done.Value)
	}
	return err
}
