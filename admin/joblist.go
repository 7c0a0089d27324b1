package admin

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// JobFilter picks jobs. An empty field matches all.
type JobFilter struct {
	// State is a state, or the status of a queued job, such as "retrying".
	State string `json:"state,omitempty"`
	Kind  string `json:"kind,omitempty"`
	Queue string `json:"queue,omitempty"`
	// Tag matches the jobs that have it among their tags.
	Tag string `json:"tag,omitempty"`
	// Error is the key of a [FailureGroup], from its Filter.
	Error string `json:"error,omitempty"`
	// Search matches an id, kind, tag, unique key or value in the args, as [Search] does.
	Search string `json:"search,omitempty"`
}

func (f JobFilter) tidy() (JobFilter, error) {
	f.Kind, f.Queue, f.Tag = strings.Trim(f.Kind, blank), strings.Trim(f.Queue, blank), strings.Trim(f.Tag, blank)
	if f.State = strings.ToLower(strings.TrimSpace(f.State)); f.State == "canceled" {
		f.State = StateCancelled
	}
	if !slices.Contains([]string{"", StateQueued, StateRunning, StateCompleted, StateDead, StateCancelled}, f.stored().State) {
		return f, refuse(ErrInvalid, "state %.40q must be queued, running, completed, dead or cancelled, or else due, retrying, scheduled or waiting", f.State)
	}
	f.Error, f.Search = strings.ToLower(strings.TrimSpace(f.Error)), strings.TrimSpace(f.Search)
	if strings.Trim(f.Error, "0123456789abcdef") != "" {
		return f, refuse(ErrInvalid, "error %.40q must be the key of a group of failures, not the error's text", f.Error)
	}
	if f.Search != "" {
		if err := invalid(input.Key("the search text", f.Search)); err != nil {
			return f, err
		}
	}
	return f, invalid(optionalLabel("kind", f.Kind), optionalLabel("queue", f.Queue), optionalLabel("tag", f.Tag))
}

// blank is what may surround a typed name and cannot be part of one.
const blank = " \t\r\n"

func optionalLabel(what, s string) error {
	if s == "" {
		return nil
	}
	return input.Label(what, s)
}

// ListJobs returns a page of jobs, newest first; for a finished state, those
// that finished last. Queued jobs come as they stand in line: by kind, queue or
// limit key, priority and time, with limited kinds last. A tag's jobs always come newest first.
func ListJobs(ctx context.Context, db DB, filter JobFilter, paging Paging) (Page[Job], error) {
	f, err := filter.tidy()
	if err != nil {
		return Page[Job]{}, err
	}
	limit, start, err := paging.open(f.start())
	if err != nil {
		return Page[Job]{}, err
	}
	return read(ctx, db, func(q *store.Queries) (Page[Job], error) {
		found, next, err := walk(start, limit, func(at position) (leg, error) { return f.refinedStep(ctx, q, at) })
		if err != nil {
			return Page[Job]{}, err
		}
		jobs, err := loadJobs(ctx, q, collect(found, func(p position) int64 { return p.ID }))
		// A job may have moved on since the walk saw it.
		jobs = slices.DeleteFunc(jobs, func(j Job) bool { return f.State != "" && j.State != f.State && j.Status != f.State })
		return Page[Job]{jobs, next}, err
	})
}

// start is where a list of the filter's jobs begins.
func (f JobFilter) start() position {
	if f.stored().State == StateQueued && f.Tag == "" {
		return position{Kind: f.Kind, Lane: f.Queue, Priority: aboveAll}
	}
	return position{ID: math.MaxInt64}
}

// loadJobs returns the jobs as a list shows them, in the order given.
func loadJobs(ctx context.Context, q *store.Queries, ids []int64) ([]Job, error) {
	// An empty id list satisfies any partial index, which the planner may then scan whole.
	if len(ids) == 0 {
		return []Job{}, nil
	}
	rows, err := q.AdminJobs(ctx, store.AdminJobsParams{Ids: ids})
	jobs := collect(rows, newJob)
	if err == nil {
		err = addOpenWaits(ctx, q, jobs)
	}
	if err == nil {
		err = addPauses(ctx, q, jobs)
	}
	return jobs, err
}

const (
	// aboveAll and belowAll are priorities before and after a lane's jobs.
	aboveAll = 1001
	belowAll = -1001
	// mostRunning bounds the running jobs that a list sorts.
	mostRunning = 50_000
)

// lastLane sorts after every queue name.
var lastLane = strings.Repeat("\U0010FFFF", input.MaxLabel/4+1)

type jobStop = store.AdminWalkJobsRow

func (f JobFilter) step(ctx context.Context, q *store.Queries, at position) (leg, error) {
	if f.Tag != "" {
		return f.stepTagged(ctx, q, at)
	}
	rows, err := f.fetch(ctx, q, at)
	l := leg{last: len(rows) < stretch || f.State == StateRunning && len(rows) < budget}
	for _, r := range rows {
		l.next = position{ID: r.ID, At: r.At}
		if f.State == StateQueued {
			l.next = position{ID: r.ID, At: r.At, Kind: r.Kind, Lane: r.Lane, Priority: r.Priority, Limited: at.Limited}
		}
		if (f.Kind == "" || r.Kind == f.Kind) && (f.Queue == "" || r.Queue == f.Queue) {
			l.matches = append(l.matches, l.next)
		}
	}
	if f.State == StateQueued {
		f.skipAhead(&l, at.Limited)
	}
	return l, err
}

// skipAhead moves a walk of queued jobs past the lanes that cannot match, and
// from the end of jobs_queued to the start of jobs_limited.
func (f JobFilter) skipAhead(l *leg, limited bool) {
	l.last = l.last || f.Kind != "" && l.next.Kind != f.Kind
	switch {
	case limited:
	case l.last:
		l.last, l.next = false, position{Limited: true, Kind: f.Kind, Priority: aboveAll}
	case f.Queue != "" && l.next.Lane < f.Queue:
		l.next = position{Kind: l.next.Kind, Lane: f.Queue, Priority: aboveAll}
	case f.Queue != "" && l.next.Lane > f.Queue:
		l.next = position{Kind: l.next.Kind, Lane: lastLane, Priority: belowAll}
	}
}

func (f JobFilter) fetch(ctx context.Context, q *store.Queries, at position) ([]jobStop, error) {
	line := store.AdminWalkQueuedParams{Kind: at.Kind, Lane: at.Lane, Priority: at.Priority, At: at.At, ID: at.ID, Most: stretch}
	switch {
	case f.State == "":
		return q.AdminWalkJobs(ctx, store.AdminWalkJobsParams{ID: at.ID, Most: stretch})
	case f.State == StateRunning:
		rows, err := q.AdminWalkRunning(ctx, store.AdminWalkRunningParams{ID: at.ID, Fleet: mostRunning, Most: budget})
		return collect(rows, func(r store.AdminWalkRunningRow) jobStop { return jobStop(r) }), err
	case f.State == StateQueued && at.Limited:
		rows, err := q.AdminWalkLimited(ctx, store.AdminWalkLimitedParams(line))
		return collect(rows, func(r store.AdminWalkLimitedRow) jobStop { return jobStop(r) }), err
	case f.State == StateQueued:
		rows, err := q.AdminWalkQueued(ctx, line)
		return collect(rows, func(r store.AdminWalkQueuedRow) jobStop { return jobStop(r) }), err
	}
	rows, err := q.AdminWalkFinished(ctx, store.AdminWalkFinishedParams{State: f.State, At: orNull(at.At), ID: at.ID, Most: stretch})
	return collect(rows, func(r store.AdminWalkFinishedRow) jobStop { return jobStop(r) }), err
}
