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

func (a *app) schedulesCommand() *cobra.Command {
	return group("schedules", "List, run, pause and remove schedules",
		a.listSchedulesCommand(),
		a.scheduleCommand("run-now", "Enqueue one extra job of a schedule", a.runSchedule),
		a.scheduleCommand("pause", "Stop a schedule's ticks until it is resumed", a.pauseSchedule),
		a.scheduleCommand("resume", "Let a paused schedule go on from its next tick", a.resumeSchedule),
		a.scheduleCommand("remove", "Remove a schedule that no program declares any more, or a run-time one", a.removeSchedule),
	)
}

func sourceFlag(cmd *cobra.Command, source *string) {
	cmd.Flags().StringVar(source, "source", "", "declared (in a worker's code) or runtime (set by the application)")
	suggest(cmd, "source", admin.SourceDeclared, admin.SourceRuntime)
}

// plainSource accepts "Run-time" too.
func plainSource(typed string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(typed)), "-", "")
}

func (a *app) scheduleCommand(name, short string, run func(context.Context, *pgxpool.Pool, admin.ScheduleRef) error) *cobra.Command {
	var source string
	cmd := &cobra.Command{Use: name + " NAME", Short: short, Args: needs("NAME"), PreRunE: refuseBlank("source")}
	cmd.RunE = a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
		return run(ctx, pool, admin.ScheduleRef{Name: strings.TrimSpace(args[0]), Source: plainSource(source)})
	})
	sourceFlag(cmd, &source)
	return cmd
}

func (a *app) listSchedulesCommand() *cobra.Command {
	var filter admin.ScheduleFilter
	var paging admin.Paging
	var overdue bool
	cmd := &cobra.Command{
		Use: "list", Short: "List schedules with their ticks and last outcome", Args: cobra.NoArgs, PreRunE: refuseBlank("search", "source"),
		Example: "  fencepost schedules list --search customer:42",
	}
	cmd.RunE = a.withPool(func(ctx context.Context, pool *pgxpool.Pool, _ []string) error {
		if overdue {
			if slices.ContainsFunc([]string{"search", "source", "limit", "cursor"}, cmd.Flags().Changed) {
				return usagef("--overdue excludes --search, --source, --limit and --cursor")
			}
			found, err := admin.OverdueSchedules(ctx, pool)
			if err != nil {
				return err
			}
			return showList(a, admin.Page[admin.Schedule]{Items: found}, "No schedule is overdue.", scheduleTable)
		}
		filter.Source = plainSource(filter.Source)
		found, err := gather(paging, func(p admin.Paging) (admin.Page[admin.Schedule], error) {
			return admin.FindSchedules(ctx, pool, filter, p)
		})
		if err != nil {
			return err
		}
		if filter != (admin.ScheduleFilter{}) {
			return showList(a, found, "No schedule matches.", scheduleTable)
		}
		return showList(a, found, "There are no schedules.", scheduleTable)
	})
	cmd.Flags().StringVar(&filter.Search, "search", "", "only those whose name holds this `text`, in any case")
	sourceFlag(cmd, &filter.Source)
	cmd.Flags().BoolVar(&overdue, "overdue", false, "only those whose tick is over a minute late, the first 100")
	pagingFlags(cmd, &paging)
	// Scripts rely on the bare command to list every declared schedule.
	paging.Limit, cmd.Flag("limit").DefValue = maxPage, fmt.Sprint(maxPage)
	return cmd
}

func scheduleTable(p *page, all []admin.Schedule) {
	p.table("NAME,SPEC,ZONE,KIND,QUEUE,LAST TICK,NEXT TICK,SOURCE,LAST JOB", rowsOf(all, func(s admin.Schedule) []string {
		next, last := moment(s.NextAt), ""
		if !s.PausedAt.IsZero() {
			next = "paused"
		} else if s.Overdue {
			next += " (overdue)"
		}
		if s.LastJob != nil {
			last = fmt.Sprintf("%d %s", s.LastJob.ID, s.LastJob.Status)
		}
		return []string{s.Name, s.Spec, s.Zone, s.Kind, s.Queue, moment(s.LastAt), next, s.Source, last}
	}))
}

func (a *app) runSchedule(ctx context.Context, pool *pgxpool.Pool, ref admin.ScheduleRef) error {
	s, err := admin.GetSchedule(ctx, pool, ref)
	if err != nil {
		return err
	}
	id, err := admin.RunSchedule(ctx, pool, s)
	if err != nil {
		return err
	}
	return show(a, map[string]int64{"job_id": id}, func(p *page) {
		p.line("Enqueued job %d for schedule %q. Its ticks are unchanged.", id, s.Name)
	})
}

type schedulePause struct {
	Schedule string `json:"schedule"`
	Paused   bool   `json:"paused"`
	Changed  bool   `json:"changed"`
}

func (a *app) pauseSchedule(ctx context.Context, pool *pgxpool.Pool, ref admin.ScheduleRef) error {
	changed, err := admin.PauseSchedule(ctx, pool, ref)
	if err != nil {
		return err
	}
	text := "Paused schedule %q. Its ticks get no job until it is resumed."
	if !changed {
		text = "Schedule %q was already paused."
	}
	return show(a, schedulePause{ref.Name, true, changed}, func(p *page) { p.line(text, ref.Name) })
}

func (a *app) resumeSchedule(ctx context.Context, pool *pgxpool.Pool, ref admin.ScheduleRef) error {
	changed, err := admin.ResumeSchedule(ctx, pool, ref)
	if err != nil {
		return err
	}
	text := "Resumed schedule %q. It goes on from its next tick."
	if !changed {
		text = "Schedule %q was not paused."
	}
	return show(a, schedulePause{ref.Name, false, changed}, func(p *page) { p.line(text, ref.Name) })
}

// removeSchedule takes a run-time schedule only when told to, since no deploy brings one back.
func (a *app) removeSchedule(ctx context.Context, pool *pgxpool.Pool, ref admin.ScheduleRef) error {
	s, err := admin.GetSchedule(ctx, pool, ref)
	if err != nil {
		return err
	}
	if s.Source == admin.SourceRuntime && ref.Source == "" {
		return usagef("schedule %q was set at run time, and no deploy brings it back; to remove it, add --source runtime", s.Name)
	}
	if err := a.confirm(ctx, fmt.Sprintf("remove 1 schedule, %q", s.Name)); err != nil {
		return err
	}
	text := "Removed schedule %q. A program that still declares it will bring it back."
	if s.Source == admin.SourceRuntime {
		text, err = "Removed schedule %q.", admin.RemoveRuntimeSchedule(ctx, pool, s.Name)
	} else {
		err = admin.RemoveSchedule(ctx, pool, s.Name)
	}
	if err != nil {
		return err
	}
	return show(a, map[string]string{"removed": s.Name}, func(p *page) { p.line(text, s.Name) })
}
