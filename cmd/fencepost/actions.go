package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
)

// An action changes jobs, which are named by id or picked by a filter.
type action struct {
	verb, done, short string
	// states are those that it applies to.
	states []string
	// destructive makes it ask even about one job.
	destructive bool
	one         func(context.Context, admin.DB, int64, string) error
	many        func(context.Context, admin.DB, admin.Selection, string) (admin.BulkResult, error)
}

var (
	retrying = action{
		verb: "retry", done: "Retried", short: "Queue dead or cancelled jobs again, with all their attempts",
		states: []string{admin.StateDead, admin.StateCancelled}, one: admin.Retry, many: admin.RetryJobs,
	}
	cancelling = action{
		verb: "cancel", done: "Cancelled", short: "Cancel queued, running or dead jobs", destructive: true,
		states: append([]string{admin.StateQueued, admin.StateRunning, admin.StateDead}, statuses...), one: admin.Cancel, many: admin.CancelJobs,
	}
	statuses = []string{admin.StatusDue, admin.StatusRetrying, admin.StatusScheduled, admin.StatusWaiting}
)

func (a *app) actionCommand(name string, act action) *cobra.Command {
	var filter admin.JobFilter
	var note string
	cmd := &cobra.Command{
		Use: name + " [ID...]", Short: act.short,
		Example: fmt.Sprintf("  fencepost jobs %s 17 18\n  fencepost jobs %[1]s --state dead --kind charge", name),
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
			switch ids, err := parseIDs(args); {
			case err != nil:
				return err
			case len(ids) > 0 && filter != admin.JobFilter{}:
				return usagef("give either ids or a filter, not both")
			case len(ids) > 0:
				return a.actOnIDs(ctx, pool, act, ids, note)
			case filter.State == "":
				return usagef("%s needs ids, or --state with one of: %s", name, strings.Join(act.states, ", "))
			}
			return a.actOnFilter(ctx, pool, act, filter, note)
		}),
	}
	filterFlags(cmd, &filter, act.states...)
	cmd.Flags().StringVar(&note, "note", "", "why, for the audit log and the jobs' history")
	return cmd
}

// outcome is what an action did.
type outcome struct {
	Changed int64         `json:"changed"`
	Refused []refusal     `json:"refused"`
	Skipped admin.Skipped `json:"skipped,omitzero"`
}

type refusal struct {
	JobID  int64  `json:"job_id"`
	Reason string `json:"reason"`
}

func twinRefusals(refused []admin.Refusal) []refusal {
	all := []refusal{}
	for _, r := range refused {
		all = append(all, refusal{r.JobID, fmt.Sprintf("job %d cannot be retried: %s", r.JobID, r.Reason)})
	}
	return all
}

func (a *app) actOnIDs(ctx context.Context, pool *pgxpool.Pool, act action, ids []int64, note string) error {
	what := count(len(ids), "job")
	if len(ids) == 1 && act.destructive && !a.yes {
		job, err := admin.GetJob(ctx, pool, ids[0])
		if err != nil {
			return err
		}
		what += fmt.Sprintf(": job %d, of kind %q, which is %s", job.ID, job.Kind, job.State)
	}
	if len(ids) > 1 || act.destructive {
		if err := a.confirm(ctx, act.verb+" "+what); err != nil {
			return err
		}
	}
	done := outcome{Refused: []refusal{}}
	for _, id := range ids {
		switch err := act.one(ctx, pool, id, note); {
		case err == nil:
			done.Changed++
			if len(ids) == 1 {
				a.warnOfDoubt(ctx, pool, id)
			}
		case errors.Is(err, admin.ErrNotFound), errors.Is(err, admin.ErrWrongState), errors.Is(err, admin.ErrDuplicate):
			done.Refused = append(done.Refused, refusal{id, strings.TrimPrefix(err.Error(), "fencepost: ")})
		default:
			return a.report(act, done, fmt.Errorf("stopped at job %d: %w", id, err))
		}
	}
	return a.report(act, done, nil)
}

// warnOfDoubt says that retrying or cancelling a job does not settle its calls.
func (a *app) warnOfDoubt(ctx context.Context, pool *pgxpool.Pool, id int64) {
	job, _ := admin.GetJob(ctx, pool, id) // the action itself has succeeded
	if slices.ContainsFunc(job.Effects, func(e admin.Effect) bool { return e.InDoubt }) {
		a.note(`Warning: job %d has a call in doubt, which this does not settle; see "%s jobs show %[1]d".`, id, a.program())
	}
}

// report prints what was done, even if failure cut it short.
func (a *app) report(act action, done outcome, failure error) error {
	err := show(a, done, func(p *page) { p.line("%s %s.", act.done, count(done.Changed, "job")) })
	return errors.Join(failure, refusalsError(done.Refused), err)
}

func refusalsError(refused []refusal) error {
	var errs []error
	for _, r := range refused[:min(len(refused), maxComplaints)] {
		errs = append(errs, errors.New(r.Reason))
	}
	if len(refused) > maxComplaints {
		errs = append(errs, fmt.Errorf("and %d more; --json lists them all", len(refused)-maxComplaints))
	}
	return errors.Join(errs...)
}
