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
)

func (a *app) statsCommand() *cobra.Command {
	return &cobra.Command{Use: "stats", Short: "Show queues, live workers and calls in doubt", Args: cobra.NoArgs, RunE: a.withPool(a.stats)}
}

type statsResult struct {
	admin.Overview
	InDoubt admin.Count `json:"in_doubt"`
}

func (a *app) stats(ctx context.Context, pool *pgxpool.Pool, _ []string) (err error) {
	var s statsResult
	if s.Overview, err = admin.Stats(ctx, pool); err != nil {
		return err
	}
	if s.InDoubt, err = admin.CountInDoubt(ctx, pool); err != nil {
		return err
	}
	return show(a, s, func(p *page) {
		if len(s.Queues) == 0 {
			p.line(noQueues)
		} else {
			queueTable(p, s.Queues)
		}
		p.heading(fmt.Sprint("Live workers: ", len(s.Workers)))
		if len(s.Workers) > 0 {
			p.table("WORKER,HOST,PID,RUNNING,STUCK,UP FOR,LAST SEEN,QUEUES,KINDS", rowsOf(s.Workers, func(w admin.Worker) []string {
				return []string{w.ID, w.Host, number(w.PID), fmt.Sprintf("%d/%d", w.Running, w.Concurrency), number(w.Stuck),
					span(s.At.Sub(w.StartedAt)), moment(w.SeenAt), brief(cmp.Or(strings.Join(w.Queues, ", "), "all")), brief(strings.Join(w.Kinds, ", "))}
			}))
		}
		if len(s.Unserved) > 0 {
			p.heading("Due jobs that no live worker handles:")
			p.table("KIND,QUEUE,DUE,OLDEST WAIT", rowsOf(s.Unserved, func(u admin.Unserved) []string {
				return []string{u.Kind, u.Queue, u.Due.String(), span(u.OldestWait)}
			}))
		}
		if p.heading("Calls in doubt: " + s.InDoubt.String()); s.InDoubt.N > 0 {
			p.line(`List them with "%s effects list --in-doubt".`, p.program)
		}
	})
}

func (a *app) doctorCommand() *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use: "doctor", Short: "Look for trouble, and say what to do about it", Args: cobra.NoArgs,
		Long: `Look for trouble, and say what to do about it. The exit status is 1 if a check
finds an error, which means that jobs are not being run.

Connect as the workers' role, since that is whose rights are checked.`,
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, _ []string) error { return a.doctor(ctx, pool, strict) }),
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}

func (a *app) doctor(ctx context.Context, pool *pgxpool.Pool, strict bool) error {
	findings, err := admin.Doctor(ctx, pool)
	if err != nil {
		return err
	}
	if err := show(a, admin.Page[admin.Finding]{Items: findings}, func(p *page) {
		rank := map[admin.Severity]int{admin.SeverityWarning: 1, admin.SeverityOK: 2}
		for _, f := range slices.SortedStableFunc(slices.Values(findings), func(a, b admin.Finding) int { return rank[a.Severity] - rank[b.Severity] }) {
			p.line("%-8s %-13s %s", f.Severity, f.Check, f.Message)
			if f.Remedy != "" {
				p.line("%22s %s", "", f.Remedy)
			}
		}
	}); err != nil {
		return err
	}
	found := map[admin.Severity]int{}
	for _, f := range findings {
		found[f.Severity]++
	}
	if found[admin.SeverityError] > 0 || strict && found[admin.SeverityWarning] > 0 {
		return fmt.Errorf("found %s and %s", count(found[admin.SeverityError], "error"), count(found[admin.SeverityWarning], "warning"))
	}
	return nil
}
