package main

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
)

func (a *app) failuresCommand() *cobra.Command {
	return &cobra.Command{
		Use: "failures", Short: "Group retrying and dead jobs by kind and error", Args: cobra.NoArgs,
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, _ []string) error {
			found, err := admin.GroupFailures(ctx, pool)
			if err != nil {
				return err
			}
			return show(a, found, func(p *page) { failureTable(p, found) })
		}),
	}
}

func failureTable(p *page, found admin.Failures) {
	if len(found.Groups) == 0 {
		p.line("Found no job that is retrying or dead.")
	} else {
		p.table("STATE,KIND,ERROR,JOBS,ATTEMPTS,NEWEST,ITS ERROR", rowsOf(found.Groups, func(g admin.FailureGroup) []string {
			return []string{g.Filter.State, g.Filter.Kind, g.Filter.Error, number(g.Jobs), number(g.Attempts), number(g.JobID), display.Web.Error(g.LastError)}
		}))
		p.line("Those that are not dead are being retried. Give a row's --state, --kind and --error to jobs list, retry, run-now or cancel.")
	}
	if found.Partial {
		p.line("This looked at %s, and there are more, so a group may be larger and others may exist.", count(found.Looked, "job"))
	}
}
