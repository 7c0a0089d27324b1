package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
)

func (a *app) runNowCommand() *cobra.Command {
	cmd := a.actionCommand("run-now", action{
		verb: "bring forward", done: "Brought forward", short: "Make scheduled, retrying or sleeping jobs due now",
		states: []string{admin.StatusRetrying, admin.StatusScheduled, admin.StateQueued}, one: admin.RunNow, many: admin.RunJobsNow,
	})
	cmd.Long = `Make scheduled, retrying or sleeping jobs due now. Limits and pauses still apply.
A job that is named by id ends its sleep early, and is refused if it waits only
for signals or children. A filter leaves all waiting jobs alone.`
	cmd.Example = `  fencepost jobs run-now 17 --note "the customer has a new card"
  fencepost jobs run-now --state retrying --kind charge`
	return cmd
}

func (a *app) childrenCommand() *cobra.Command {
	var filter admin.ChildFilter
	var paging admin.Paging
	cmd := &cobra.Command{
		Use: "children ID", Short: "List a job's children, by group and id", Args: needs("ID"),
		Example: "  fencepost jobs children 17 --state dead", PreRunE: refuseBlank("state", "group"),
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
			ids, err := parseIDs(args)
			if err != nil {
				return err
			}
			if len(ids) != 1 {
				return usagef("children takes one ID")
			}
			children, err := gather(paging, func(p admin.Paging) (admin.Page[admin.Child], error) {
				return admin.ListChildren(ctx, pool, ids[0], filter, p)
			})
			if err != nil {
				return err
			}
			return showList(a, children, "No child matches.", childTable)
		}),
	}
	states := []string{admin.ChildUnfinished, admin.StateCompleted, admin.StateDead, admin.StateCancelled}
	cmd.Flags().StringVar(&filter.State, "state", "", "only children in this `state`: "+strings.Join(states, ", "))
	cmd.Flags().StringVar(&filter.Group, "group", "", "only children of the group with this `key`")
	suggest(cmd, "state", states...)
	pagingFlags(cmd, &paging)
	return cmd
}

func childTable(p *page, children []admin.Child) {
	p.table("ID,GROUP,KIND,STATE,RESULT OR ERROR", rowsOf(children, func(c admin.Child) []string {
		state := c.State
		if c.State == admin.StateDead && !c.Ended {
			state += " (not ended)"
		}
		return []string{number(c.JobID), c.Group, c.Kind, state, brief(c.Error + safeJSON(string(c.Result)))}
	}))
}

// stateOf is a job's state and, for a queued job, why it is queued.
func stateOf(j admin.Job) string {
	if j.Status == j.State {
		return j.State
	}
	if j.Paused {
		return fmt.Sprintf("%s (%s, queue paused)", j.State, j.Status)
	}
	return fmt.Sprintf("%s (%s)", j.State, j.Status)
}

// dueOf is when a job is due, or nothing if only a signal or its children can wake it.
func dueOf(j admin.Job) string {
	if len(j.WaitingFor) > 0 && !slices.ContainsFunc(j.WaitingFor, func(w admin.Wait) bool { return !w.Until.IsZero() }) {
		return ""
	}
	return moment(j.RunAt)
}

func waitingFor(j admin.Job) string {
	var all []string
	for _, w := range j.WaitingFor {
		all = append(all, w.String())
	}
	return strings.Join(all, "; ")
}

func progressOf(j admin.Job) string {
	if j.Progress == nil {
		return ""
	}
	text := number(j.Progress.Done)
	if j.Progress.Total != 0 {
		text += " of " + number(j.Progress.Total)
	}
	if j.Progress.Message != "" {
		text += ": " + j.Progress.Message
	}
	return text
}

func workflowFields(p *page, job admin.JobDetail) {
	for _, w := range job.WaitingFor {
		until := ""
		if !w.Until.IsZero() {
			until = " until " + moment(w.Until)
		}
		p.field("Waiting for", w.String()+until)
	}
	p.field("Progress", progressOf(job.Job))
	p.field("Result", safeJSON(string(job.Result)))
	for _, parent := range job.Parents {
		text := fmt.Sprintf("job %d, group %q", parent.JobID, parent.Group)
		if parent.Detached {
			text += ", detached"
		}
		p.field("Parent", text)
	}
	if job.Undoes != 0 {
		p.field("Undoes", "job "+number(job.Undoes))
	}
}

func workflowTables(p *page, job admin.JobDetail) {
	if len(job.Waits) > 0 {
		p.heading("Waits")
		p.table("KEY,STATE,SINCE,UNTIL,ENDED,FOR", rowsOf(job.Waits, func(w admin.Wait) []string {
			what := w.String()
			if w.State == admin.WaitDone && len(w.Signals) > 0 && w.Signals[0].Payload != nil {
				what += ": " + brief(safeJSON(string(w.Signals[0].Payload)))
			}
			return []string{w.Key, w.State, moment(w.CreatedAt), moment(w.Until), moment(w.EndedAt), what}
		}))
	}
	if len(job.Children.Items) > 0 {
		p.heading("Children")
		childTable(p, job.Children.Items)
	}
	if job.Children.Next != "" {
		p.line(`List them all with "%s jobs children %d".`, p.program, job.ID)
	}
	if len(job.Undos) > 0 {
		p.heading("Undos, in the order that they run")
		p.table("KEY,KIND,JOB,STATE", rowsOf(job.Undos, func(u admin.Undo) []string {
			id := ""
			if u.JobID != 0 {
				id = number(u.JobID)
			}
			return []string{u.Key, u.Kind, id, u.State}
		}))
	}
}
