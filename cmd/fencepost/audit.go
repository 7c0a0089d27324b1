package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
	"github.com/fencepost-go/fencepost/internal/parse"
)

// signed returns the command's context with who acts, and why.
func (a *app) signed(cmd *cobra.Command) context.Context {
	ctx := admin.WithOperator(cmd.Context(), cmp.Or(a.operator, a.getenv("FENCEPOST_OPERATOR"), a.getenv("USER"), a.getenv("USERNAME")))
	if note := cmd.Flag("note"); note != nil {
		ctx = admin.WithNote(ctx, note.Value.String())
	}
	return ctx
}

// offerNotes adds --note to the actions whose functions in admin take none.
func offerNotes(root *cobra.Command) {
	for _, group := range root.Commands() {
		for _, cmd := range group.Commands() {
			acts := slices.Contains([]string{"queues", "schedules", "signal"}, group.Name()) && cmd.Name() != "list" && cmd.Name() != "show"
			if acts && cmd.Flags().Lookup("note") == nil {
				cmd.Flags().String("note", "", "why, for the audit log")
			}
		}
	}
}

func (a *app) auditCommand() *cobra.Command {
	var f admin.AuditFilter
	var paging admin.Paging
	cmd := &cobra.Command{
		Use: "audit", Short: "List what operators did, newest first", Args: cobra.NoArgs,
		Example: "  fencepost audit --job 42\n  fencepost audit --scope invoice:42\n  fencepost audit --search refund",
		PreRunE: refuseBlank("by", "action", "scope", "key", "search"),
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, _ []string) error {
			entries, err := gather(paging, func(p admin.Paging) (admin.Page[admin.AuditEntry], error) { return admin.ListAudit(ctx, pool, f, p) })
			if err != nil {
				return err
			}
			return showList(a, entries, "No entry matches.", auditTable)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.Operator, "by", "", "only actions of the operator with this `name`")
	flags.StringVar(&f.Action, "action", "", "only this `action`, such as cancel or resolve")
	flags.Var((*jobID)(&f.JobID), "job", "only actions on the job with this `id`")
	flags.StringVar(&f.Scope, "scope", "", "only answers and signals for exactly this `scope` or topic")
	flags.StringVar(&f.Key, "key", "", "only answers for this `key`")
	flags.StringVar(&f.Search, "search", "", "only entries with this `text` in a note, name or result")
	flags.Var((*instant)(&f.Since), "since", "only actions from this time on")
	flags.Var((*instant)(&f.Until), "until", "only actions before this time")
	flags.BoolVar(&f.Uncleared, "uncleared", false, "only reports that a call may have happened twice, until they are cleared")
	pagingFlags(cmd, &paging)
	return cmd
}

func auditTable(p *page, entries []admin.AuditEntry) {
	p.table("ID,TIME,OPERATOR,ROLE,ACTION,ON,RESULT,NOTE", rowsOf(entries, func(e admin.AuditEntry) []string {
		var jobs, uncleared string
		if len(e.JobIDs) > 3 {
			jobs = count(len(e.JobIDs), "job")
		} else if len(e.JobIDs) > 0 {
			jobs = "job " + joinIDs(e.JobIDs)
		}
		if e.Uncleared {
			uncleared = "not cleared"
		}
		return []string{
			number(e.ID), moment(e.At), e.Operator, e.Role, joinSet(": ", e.Action, string(e.Outcome), e.Detail, uncleared),
			joinSet(" ", e.Target, e.Scope, e.Key, jobs), brief(safeJSON(string(e.Result))), e.Note,
		}
	}))
}

// joinSet joins the words that are not empty.
func joinSet(separator string, words ...string) string {
	return strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), separator)
}

// keptAnswers returns the call's late reports, and the other answers that did not change it.
func keptAnswers(ctx context.Context, pool *pgxpool.Pool, e admin.Effect) ([]admin.AuditEntry, error) {
	log, err := admin.ListAudit(ctx, pool, admin.AuditFilter{Scope: e.Scope, Key: e.Key}, admin.Paging{})
	return slices.DeleteFunc(log.Items, func(entry admin.AuditEntry) bool { return entry.Action == "resolve" }), err
}

func keptAnswersTable(p *page, kept []admin.AuditEntry) {
	if len(kept) == 0 {
		return
	}
	p.heading("Other answers and reports")
	auditTable(p, kept)
	for _, e := range kept {
		if e.Uncleared {
			p.heading(fmt.Sprintf("This call may have happened twice: %s reported that %s did happen. Once that is dealt with:",
				display.Actor(e.Operator, e.Role), e.IdempotencyKey))
			p.line("  %s effects clear %d", p.program, e.ID)
		}
	}
}

func (a *app) clearCommand() *cobra.Command {
	var note string
	cmd := &cobra.Command{
		Use: "clear REPORT", Short: "Clear a report that a call may have happened twice", Args: needs("REPORT"),
		Example: "  fencepost audit --uncleared\n  fencepost effects clear 17 --note \"refunded the second charge\"",
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
			id, err := parse.Whole(args[0])
			if err != nil {
				return usageError{err}
			}
			if err := admin.ClearLateReport(ctx, pool, id, note); err != nil {
				return err
			}
			return show(a, map[string]int64{"cleared": id}, func(p *page) { p.line("Cleared report %d.", id) })
		}),
	}
	cmd.Flags().StringVar(&note, "note", "", "what you found and did, for the audit log")
	return cmd
}
