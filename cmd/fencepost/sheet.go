package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
)

func doubtFlags(cmd *cobra.Command, f *admin.DoubtFilter) {
	flags := cmd.Flags()
	flags.StringVar((*string)(&f.Outlook), "outlook", "", "only calls in doubt with this `outlook`: needs_answer, may_resend, job_cancelled, job_ended, caller")
	flags.Var((*instant)(&f.Since), "since", "only calls in doubt that were first sent from this time on")
	flags.Var((*instant)(&f.Until), "until", "only calls in doubt that were first sent before this time")
}

func (a *app) exportDoubtsCommand() *cobra.Command {
	var f admin.DoubtFilter
	cmd := &cobra.Command{
		Use: "export", Short: "Write the calls in doubt as a CSV sheet to fill in", Args: cobra.NoArgs,
		Example: "  fencepost effects export --key charge > doubts.csv",
		PreRunE: refuseBlank("scope-prefix", "key", "outlook"),
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, _ []string) error {
			if a.json {
				return usagef(`export writes CSV; for JSON, use "effects list --in-doubt --json"`)
			}
			calls, err := gather(admin.Paging{Limit: maxPage}, func(p admin.Paging) (admin.Page[admin.Effect], error) { return admin.FindInDoubt(ctx, pool, f, p) })
			if err != nil {
				return err
			}
			if calls.Next != "" {
				a.note("These are the oldest %d. Export again once they are answered.", maxPage)
			}
			return admin.WriteAnswerSheet(a.stdout, calls.Items)
		}),
	}
	cmd.Flags().StringVar(&f.ScopePrefix, "scope-prefix", "", "only calls whose scope starts with this `text`")
	cmd.Flags().StringVar(&f.Key, "key", "", "only calls with this `key`")
	doubtFlags(cmd, &f)
	return cmd
}

func (a *app) loadAnswersCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use: "load FILE", Short: "Answer for calls in doubt from a sheet that has been filled in", Args: needs("FILE"),
		Long: `Answer for calls in doubt from a sheet that "effects export" wrote.

Under outcome, write "happened" or "did not happen". For a call that happened, give
its result as JSON. A row is refused if its call has changed since the export, or if
its result does not fit. The other rows go ahead, and the exit status is then 1.`,
		Example:           "  fencepost effects load doubts.csv --dry-run",
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
			return a.loadAnswers(ctx, pool, args[0], dryRun)
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what each row would do, and change nothing")
	return cmd
}

func (a *app) loadAnswers(ctx context.Context, pool *pgxpool.Pool, path string, dryRun bool) error {
	_, text, err := a.readInput(ctx, path)
	if err != nil {
		return err
	}
	rows, err := admin.ReadAnswerSheet(bytes.NewReader(text))
	if err != nil {
		return err
	}
	answers, err := admin.PreviewAnswerSheet(ctx, pool, rows)
	if err != nil {
		return err
	}
	summary := "Would record %s."
	if !dryRun {
		if err := a.confirmSheet(ctx, answers); err != nil {
			return err
		}
		summary = "Recorded %s."
		answers, err = admin.ResolveAnswerSheet(ctx, pool, rows)
	}
	t := tallySheet(answers)
	if t.trouble > 0 && err == nil {
		err = fmt.Errorf("%s refused, or kept only as a late report", count(t.trouble, "row"))
	}
	return cmp.Or(show(a, answers, func(p *page) {
		sheetTable(p, answers)
		p.line(summary, count(t.answers, "answer"))
	}), err)
}

func (a *app) confirmSheet(ctx context.Context, answers []admin.SheetAnswer) error {
	if !a.yes {
		var p page
		sheetTable(&p, answers)
		if _, err := io.WriteString(a.stderr, p.text.String()+"\n"); err != nil {
			return err
		}
	}
	t := tallySheet(answers)
	return a.confirm(ctx, fmt.Sprintf("record %s, and have %s made again", count(t.answers, "answer"), count(t.again, "call")))
}

type sheetTally struct{ answers, again, trouble int }

func tallySheet(answers []admin.SheetAnswer) (t sheetTally) {
	for _, a := range answers {
		switch a.Status {
		case admin.RowAnswers:
			if t.answers++; a.Answer.Outcome == admin.DidNotHappen {
				t.again++
			}
		case admin.RowRefused, admin.RowLateReport:
			t.trouble++
		case admin.RowAgrees:
		}
	}
	return t
}

func sheetTable(p *page, answers []admin.SheetAnswer) {
	p.table("LINE,SCOPE,KEY,ANSWER,RESULT,STATUS", rowsOf(answers, func(a admin.SheetAnswer) []string {
		return []string{
			number(a.Row.Line), a.Scope, a.Key, brief(cmp.Or(string(a.Answer.Outcome), a.Row.Outcome)),
			brief(cmp.Or(string(a.Answer.Result), a.Row.Result)), joinSet(": ", string(a.Status), a.Reason),
		}
	}))
}
