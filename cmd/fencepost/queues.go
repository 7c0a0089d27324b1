package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
)

func (a *app) queuesCommand() *cobra.Command {
	var length duration
	var until instant
	pause := &cobra.Command{
		Use: "pause QUEUE", Short: "Stop all workers from starting a queue's jobs", Args: needs("QUEUE"),
		Example: "  fencepost queues pause mail --for 30m",
	}
	pause.RunE = a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
		if pause.Flags().Changed("for") && (length == 0 || !time.Time(until).IsZero()) {
			return usagef("--for must be more than zero, and excludes --until")
		}
		if pause.Flags().Changed("until") && time.Time(until).IsZero() { // which admin takes to mean no end
			return usagef("--until is in the past")
		}
		return a.pause(ctx, pool, strings.TrimSpace(args[0]), time.Duration(length), time.Time(until))
	})
	pause.Flags().Var(&length, "for", "resume after this long, such as 30m")
	pause.Flags().Var(&until, "until", "resume at this time, such as 2030-01-31T09:00:00Z")

	return group("queues", "List, pause and resume queues",
		&cobra.Command{Use: "list", Short: "List queues with their depth", Args: cobra.NoArgs, RunE: a.withPool(a.listQueues)},
		pause,
		&cobra.Command{Use: "resume QUEUE", Short: "End a queue's pause", Args: needs("QUEUE"), RunE: a.withPool(a.resume)},
	)
}

func (a *app) listQueues(ctx context.Context, pool *pgxpool.Pool, _ []string) error {
	overview, err := admin.Stats(ctx, pool)
	if err != nil {
		return err
	}
	return showList(a, admin.Page[admin.Queue]{Items: overview.Queues}, noQueues, queueTable)
}

const noQueues = "There are no queues yet: no job waits, and no worker has run."

func queueTable(p *page, queues []admin.Queue) {
	p.table("QUEUE,DUE,SCHEDULED,RETRYING,WAITING,RUNNING,DEAD,OLDEST WAIT,PAUSED", rowsOf(queues, func(q admin.Queue) []string {
		q.Scheduled.N -= q.Retrying.N // the table has a column for each
		paused := ""
		if q.Paused {
			paused = "until " + cmp.Or(moment(q.PausedUntil), "resumed")
		}
		return []string{q.Name, q.Due.String(), q.Scheduled.String(), q.Retrying.String(), q.Waiting.String(), q.Running.String(), q.Dead.String(),
			span(q.OldestWait), paused}
	}))
	if slices.ContainsFunc(queues, func(q admin.Queue) bool {
		return q.Due.Add(q.Scheduled).Add(q.Waiting).Add(q.Running).Add(q.Dead).Estimated
	}) {
		p.line("A ~ marks an estimate.")
	}
}

type pauseResult struct {
	Queue       string    `json:"queue"`
	Paused      bool      `json:"paused"`
	PausedUntil time.Time `json:"paused_until,omitzero"`
}

func (a *app) pause(ctx context.Context, pool *pgxpool.Pool, queue string, length time.Duration, until time.Time) error {
	overview, err := admin.Stats(ctx, pool)
	if err != nil {
		return err
	}
	if length > 0 {
		until = overview.At.Add(length) // the database's clock ends the pause
	}
	err = admin.PauseAtLeast(ctx, pool, queue, until)
	if errors.Is(err, admin.ErrWrongState) {
		err = a.shortenPause(ctx, pool, overview, queue, until)
	}
	if err != nil {
		return err
	}
	a.warnUnknownQueue(overview, queue)
	return show(a, pauseResult{queue, true, until}, func(p *page) {
		p.line("Paused queue %q until %s. Jobs that are running go on.", queue, cmp.Or(moment(until), "it is resumed"))
	})
}

// shortenPause asks before it puts an end on a pause that had none.
func (a *app) shortenPause(ctx context.Context, pool *pgxpool.Pool, overview admin.Overview, queue string, until time.Time) error {
	if i := slices.IndexFunc(overview.Queues, func(q admin.Queue) bool { return q.Name == queue && !q.PausedUntil.IsZero() }); i >= 0 {
		a.note("Warning: this shortens a pause that was to last until %s.", moment(overview.Queues[i].PausedUntil))
	} else if err := a.confirm(ctx, fmt.Sprintf("shorten the pause of queue %q, which was to last until it is resumed", queue)); err != nil {
		return err
	}
	return admin.Pause(ctx, pool, queue, until)
}

func (a *app) resume(ctx context.Context, pool *pgxpool.Pool, args []string) error {
	queue := strings.TrimSpace(args[0])
	was, err := admin.Resume(ctx, pool, queue)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("Resumed queue %q.", queue)
	if !was {
		overview, err := admin.Stats(ctx, pool)
		if err != nil {
			return err
		}
		a.warnUnknownQueue(overview, queue)
		text = fmt.Sprintf("Queue %q was not paused.", queue)
	}
	return show(a, pauseResult{Queue: queue}, func(p *page) { p.line("%s", text) })
}

// warnUnknownQueue catches a misspelt name, which would leave the real queue as it was.
func (a *app) warnUnknownQueue(overview admin.Overview, queue string) {
	if !slices.ContainsFunc(overview.Queues, func(q admin.Queue) bool { return q.Name == queue }) {
		a.note(`Warning: no job or worker uses queue %q. Check its spelling and case with "%s queues list".`, queue, a.program())
	}
}
