package main

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
)

// searchSteps is how many calls to admin.Search one command makes, unless it is told to go to the end.
const searchSteps = 20

func (a *app) searchCommand() *cobra.Command {
	var cursor string
	var all bool
	cmd := &cobra.Command{
		Use: "search TEXT...", Short: "Find jobs and effects by an id, a key, or a value in their args or result",
		Example: "  fencepost search invoice 42\n  fencepost search ch_3Nq --all",
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
			if len(args) == 0 {
				return usagef("search needs TEXT; quote it if it starts with #")
			}
			found, err := search(ctx, pool, strings.Join(args, " "), cursor, all)
			if err != nil {
				return err
			}
			if err = show(a, found, func(p *page) { searchTables(p, found) }); found.Next != "" && !a.json {
				a.note("The search is not finished: add --all, or --cursor %s", found.Next)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "read every job and effect, or until there are 100000 matches")
	cmd.Flags().StringVar(&cursor, "cursor", "", "go on from where an earlier search stopped")
	return cmd
}

func search(ctx context.Context, pool *pgxpool.Pool, text, cursor string, all bool) (admin.SearchResult, error) {
	found, err := admin.Search(ctx, pool, text, cursor)
	indexed := found // only the first call's matches can come again
	for step := 1; err == nil && found.Next != ""; step++ {
		if n := len(found.Jobs) + len(found.Effects); n >= maxListed || !all && (n >= 50 || step == searchSteps) {
			break
		}
		more, err := admin.Search(ctx, pool, text, found.Next)
		if err != nil {
			return found, err
		}
		found.Jobs = append(found.Jobs, slices.DeleteFunc(more.Jobs, func(m admin.JobMatch) bool {
			return slices.ContainsFunc(indexed.Jobs, func(j admin.JobMatch) bool { return j.ID == m.ID })
		})...)
		found.Effects = append(found.Effects, slices.DeleteFunc(more.Effects, func(m admin.EffectMatch) bool {
			return slices.ContainsFunc(indexed.Effects, func(e admin.EffectMatch) bool { return e.Scope == m.Scope && e.Key == m.Key })
		})...)
		found.Searched, found.Next = more.Searched, more.Next
	}
	return found, err
}

func searchTables(p *page, found admin.SearchResult) {
	p.line("Looked through %s and %s.", count(found.Searched.Jobs, "job"), count(found.Searched.Effects, "effect"))
	if n := found.Searched.Encrypted; n > 0 {
		p.line("Encrypted args and results are not searchable, and this met %d.", n)
	}
	if n := found.Searched.TooLarge; n > 0 {
		p.line("Args and results of over 16 kB are not searched, and this met %d.", n)
	}
	if len(found.Effects) > 0 {
		p.heading("Effects")
		p.table("SCOPE,KEY,MATCHED BY,STATE,WRITTEN BY,RESULT", rowsOf(found.Effects, func(e admin.EffectMatch) []string {
			return []string{e.Scope, e.Key, brief(strings.Join(e.By, "; ")), effectState(e.Effect), display.Writer(e.JobID, e.FencingToken), brief(display.Fields(e.Result))}
		}))
	}
	if len(found.Jobs) > 0 {
		p.heading("Jobs")
		p.table("ID,KIND,MATCHED BY,STATE,ARGS", rowsOf(found.Jobs, func(j admin.JobMatch) []string {
			return []string{number(j.ID), j.Kind, brief(strings.Join(j.By, "; ")), stateOf(j.Job), brief(safeJSON(string(j.Args)))}
		}))
	}
	if len(found.Jobs)+len(found.Effects) == 0 {
		p.line("None matches.")
	}
}
