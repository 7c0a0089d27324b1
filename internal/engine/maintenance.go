package engine

import (
	"time"

	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/store"
)

// maintenance lists the steps of maintenance, in the order in which each pass takes them.
func (r *run) maintenance() *maintain.Loop {
	reaper := &maintain.Reaper{Conn: r.control, Report: r.cfg.Report, Activity: &r.activity, Wake: r.inbox.Wake}
	if r.cfg.OnDead != nil {
		reaper.OnDead = r.onDead.Call
	}
	return &maintain.Loop{Conn: r.control, Every: min(time.Second, r.cfg.Lease/2, r.cfg.PollInterval), Steps: []maintain.Step{
		// First, since a frozen worker may have its own job's row locked.
		&maintain.Evictor{Conn: r.control, Report: r.cfg.Report},
		reaper,
		&maintain.Scheduler{Conn: r.control, Report: r.cfg.Report, Wake: r.inbox.Wake},
		maintain.NewRuntimeScheduler(r.control, r.cfg.Report, r.inbox.Wake),
		maintain.NewWorkflows(r.control, r.inbox.Wake),
		&maintain.ProgressWriter{Conn: r.control, Latest: r.runner.Progress},
		r.heartbeat,
		&maintain.CitusCheck{Conn: r.control, Report: r.cfg.Report, Schema: store.SchemaOf(r.cfg.Pool)},
		// Last, since it uses the time that is left.
		maintain.NewPruner(r.control, r.cfg.Retention),
	}}
}
