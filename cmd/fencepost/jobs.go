package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
)

func (a *app) jobsCommand() *cobra.Command {
	var filter admin.JobFilter
	var paging admin.Paging
	list := &cobra.Command{
		Use: "list", Short: "List jobs, newest first; queued ones as they stand in line", Args: cobra.NoArgs,
		Example: "  fencepost jobs list --state dead --kind charge",
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, _ []string) error {
			jobs, err := gather(paging, func(p admin.Paging) (admin.Page[admin.Job], error) { return admin.ListJobs(ctx, pool, filter, p) })
			if err != nil {
				return err
			}
			return showList(a, jobs, "No job matches.", jobTable)
		}),
	}
	filterFlags(list, &filter, append([]string{admin.StateQueued, admin.StateRunning, admin.StateCompleted, admin.StateDead, admin.StateCancelled}, statuses...)...)
	pagingFlags(list, &paging)

	return group("jobs", "List, show, retry, cancel and move jobs", list,
		&cobra.Command{
			Use: "show ID", Short: "Show a job with its attempts, effects, waits, children and undos", Args: needs("ID"),
			RunE: a.withPool(a.showJob),
		},
		a.childrenCommand(), a.failuresCommand(), a.actionCommand("retry", retrying), a.actionCommand("cancel", cancelling), a.runNowCommand(), a.rescheduleCommand())
}

func filterFlags(cmd *cobra.Command, filter *admin.JobFilter, states ...string) {
	cmd.Flags().StringVar(&filter.State, "state", "", "only jobs in this `state`: "+strings.Join(states, ", "))
	cmd.Flags().StringVar(&filter.Kind, "kind", "", "only jobs of this `kind`")
	cmd.Flags().StringVar(&filter.Queue, "queue", "", "only jobs in this `queue`")
	cmd.Flags().StringVar(&filter.Tag, "tag", "", "only jobs with this `tag`")
	cmd.Flags().StringVar(&filter.Search, "search", "", "only jobs with this `text` as their id, kind, tag or unique key, or in their args unless those are encrypted")
	cmd.Flags().StringVar(&filter.Error, "error", "", "only jobs whose last error has this `key`, from \"fencepost jobs failures\"")
	cmd.PreRunE = refuseBlank("search", "error", "state", "kind", "queue", "tag")
	suggest(cmd, "state", states...)
}

func jobTable(p *page, jobs []admin.Job) {
	note := func(j admin.Job) string { return cmp.Or(waitingFor(j), progressOf(j)) }
	header := "ID,KIND,QUEUE,STATE,ATTEMPT,TIME,LAST ERROR"
	noted := slices.ContainsFunc(jobs, func(j admin.Job) bool { return note(j) != "" })
	if noted {
		header += ",WAITING FOR OR PROGRESS"
	}
	p.table(header, rowsOf(jobs, func(j admin.Job) []string {
		at := cmp.Or(moment(j.FinishedAt), dueOf(j))
		if j.State == admin.StateRunning {
			at = moment(j.StartedAt)
		}
		row := []string{number(j.ID), j.Kind, j.Queue, stateOf(j), fmt.Sprintf("%d/%d", j.Attempt, j.MaxAttempts), at, cause(j.LastError)}
		if noted {
			row = append(row, brief(note(j)))
		}
		return row
	}))
}

func (a *app) showJob(ctx context.Context, pool *pgxpool.Pool, args []string) error {
	ids, err := parseIDs(args)
	if err != nil {
		return err
	}
	if len(ids) > 1 {
		return usagef("show takes one ID")
	}
	job, err := admin.GetJob(ctx, pool, ids[0])
	if err != nil {
		return err
	}
	return show(a, job, func(p *page) {
		jobFields(p, job.Job)
		workflowFields(p, job)
		workflowTables(p, job)
		jobPast(p, job)
	})
}

func jobFields(p *page, j admin.Job) {
	p.field("Job", number(j.ID))
	p.field("Kind", j.Kind)
	p.field("Queue", j.Queue)
	p.field("State", stateOf(j))
	p.field("Attempt", fmt.Sprintf("%d of %d", j.Attempt, j.MaxAttempts))
	p.field("Fencing token", number(j.FencingToken))
	p.field("Priority", number(j.Priority))
	p.field("Owner", j.Owner)
	p.field("Created", moment(j.CreatedAt))
	p.field("Tick", moment(j.TickAt))
	p.field("Due", dueOf(j))
	p.field("Lease expires", moment(j.LeaseExpiresAt))
	p.field("Finished", moment(j.FinishedAt))
	p.field("Erased", moment(j.ErasedAt))
	for _, tag := range j.Tags {
		p.field("Tag", tag)
	}
	p.field("Unique key", j.UniqueKey)
	p.field("Limit key", j.LimitKey)
	p.field("Args", safeJSON(string(j.Args)))
	for _, name := range slices.Sorted(maps.Keys(j.Metadata)) {
		p.field("Metadata", name+"="+j.Metadata[name])
	}
	p.field("Last error", j.LastError)
}

func jobPast(p *page, job admin.JobDetail) {
	if len(job.Attempts) > 0 {
		p.heading("Attempts")
		p.table("ATTEMPT,TOKEN,OWNER,STARTED,TOOK,OUTCOME,ERROR", rowsOf(job.Attempts, func(at admin.Attempt) []string {
			took := ""
			if !at.EndedAt.IsZero() && !at.StartedAt.IsZero() {
				took = span(at.EndedAt.Sub(at.StartedAt))
			}
			return []string{number(at.Attempt), number(at.FencingToken), at.Owner, moment(at.StartedAt), took, at.Outcome, cause(at.Error)}
		}))
	}
	actions := slices.DeleteFunc(slices.Clone(job.History), func(e admin.Event) bool {
		return !slices.Contains([]string{"cancelled_by_operator", "retried", "run_now", "rescheduled", "resolved"}, e.Name)
	})
	if len(actions) > 0 {
		p.heading("Operators' actions")
		p.table("TIME,ACTION,NOTE,OPERATOR", rowsOf(actions, func(e admin.Event) []string { return []string{moment(e.At), e.Name, e.Message, e.Operator} }))
	}
	if len(job.Effects) > 0 {
		p.heading("Effects")
		effectTable(p, job.Effects)
	}
	if i := slices.IndexFunc(job.Effects, func(e admin.Effect) bool { return e.InDoubt }); i >= 0 {
		howToResolve(p, job.Effects[i])
	}
}
