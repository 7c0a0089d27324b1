package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/store"
)

func (a *app) rescheduleCommand() *cobra.Command {
	var delay duration
	var at instant
	var priority int
	var note string
	cmd := &cobra.Command{
		Use: "reschedule ID...", Short: "Move queued jobs to another time or priority",
		Example: "  fencepost jobs reschedule 17 --delay 2h\n  fencepost jobs reschedule 17 18 --priority 10",
	}
	cmd.RunE = a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
		ids, err := parseIDs(args)
		given := cmd.Flags().Changed
		switch {
		case err != nil:
			return err
		case len(ids) == 0 || !given("delay") && !given("at") && !given("priority"):
			return usagef("reschedule needs ids, and --delay, --at or --priority")
		case given("delay") && given("at"):
			return usagef("give either --delay or --at, not both")
		}
		to := admin.Move{RunAt: time.Time(at)}
		if given("priority") {
			to.Priority = &priority
		}
		if given("delay") {
			now, err := store.On(pool).AdminNow(ctx)
			if err != nil {
				return err
			}
			to.RunAt = now.Add(time.Duration(delay))
		}
		move := func(ctx context.Context, db admin.DB, id int64, note string) error {
			return admin.Reschedule(ctx, db, id, to, note)
		}
		return a.actOnIDs(ctx, pool, action{verb: "move", done: "Moved", one: move}, ids, note)
	})
	cmd.Flags().Var(&delay, "delay", "run this long from now, such as 2h")
	cmd.Flags().Var(&at, "at", "run at this time, such as 2030-01-31T09:00:00Z")
	cmd.Flags().IntVar(&priority, "priority", 0, "the new priority, from -1000 to 1000; higher runs first")
	cmd.Flags().StringVar(&note, "note", "", "why, for the audit log and the jobs' history")
	return cmd
}
