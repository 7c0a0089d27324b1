package main

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
)

const (
	maxListed = 100_000
	// maxPage is the most that admin returns at once.
	maxPage = 1000
)

// withPool is a command's RunE for a function that needs the database.
func (a *app) withPool(run func(ctx context.Context, pool *pgxpool.Pool, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		pool, err := a.connect(cmd.Context())
		if err != nil {
			return err
		}
		return run(cmd.Context(), pool, args)
	}
}

func pagingFlags(cmd *cobra.Command, paging *admin.Paging) {
	cmd.Flags().IntVarP(&paging.Limit, "limit", "n", 50, "list at most this many, up to 100000")
	cmd.Flags().StringVar(&paging.Cursor, "cursor", "", "go on from where an earlier list ended")
}

// gather fetches pages until it has paging.Limit items or the list ends, so that
// a short result always means that there are no more.
func gather[T any](paging admin.Paging, fetch func(admin.Paging) (admin.Page[T], error)) (admin.Page[T], error) {
	all := admin.Page[T]{Items: []T{}, Next: paging.Cursor}
	if paging.Limit < 1 || paging.Limit > maxListed {
		return all, usagef("--limit is %d; it must be from 1 to %d", paging.Limit, maxListed)
	}
	for {
		page, err := fetch(admin.Paging{Limit: min(paging.Limit-len(all.Items), maxPage), Cursor: all.Next})
		all.Items, all.Next = append(all.Items, page.Items...), page.Next
		if err != nil || all.Next == "" || len(all.Items) == paging.Limit {
			return all, err
		}
	}
}

// showList prints a list as a table, or says that it is empty.
func showList[T any](a *app, list admin.Page[T], none string, table func(*page, []T)) error {
	err := show(a, list, func(p *page) {
		if len(list.Items) == 0 {
			p.line("%s", none)
		} else {
			table(p, list.Items)
		}
	})
	if list.Next != "" && !a.json {
		a.note("There may be more: raise --limit, or add --cursor %s", list.Next)
	}
	return err
}

func rowsOf[T any](items []T, row func(T) []string) [][]string {
	rows := make([][]string, len(items))
	for i, item := range items {
		rows[i] = row(item)
	}
	return rows
}

// suggest makes the shell complete a flag with one of values.
func suggest(cmd *cobra.Command, flag string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

// refuseBlank keeps an unset shell variable from widening a filter to everything.
func refuseBlank(flags ...string) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		for _, name := range flags {
			if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
				return usagef("--%s is empty", name)
			}
		}
		return nil
	}
}
