package admin

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/textmatch"
)

// largestSearched is the most bytes that args or a result may take to store, and still be searched.
const largestSearched = 16 << 10

type jobFacts = store.AdminJobFactsRow

// status returns the filter's State if that is the status of a queued job.
func (f JobFilter) status() string {
	if slices.Contains([]string{StatusDue, StatusRetrying, StatusScheduled, StatusWaiting}, f.State) {
		return f.State
	}
	return ""
}

// stored returns the filter with a State that the table holds.
func (f JobFilter) stored() JobFilter {
	if f.status() != "" {
		f.State = StateQueued
	}
	return f
}

func (f JobFilter) readsText() bool { return f.Error != "" || f.Search != "" }

// refinedStep is step, followed by the parts of the filter that the walks do not read.
func (f JobFilter) refinedStep(ctx context.Context, q *store.Queries, at position) (leg, error) {
	l, err := f.stored().step(ctx, q, at)
	if err != nil || len(l.matches) == 0 || f.status() == "" && !f.readsText() {
		return l, err
	}
	matches, err := f.matching(ctx, q, collect(l.matches, func(p position) int64 { return p.ID }))
	if err != nil {
		return l, err
	}
	l.matches = slices.DeleteFunc(l.matches, func(p position) bool { return !matches[p.ID] })
	if f.status() == "" || l.next.At.IsZero() {
		return l, nil
	}
	// A lane is in order of time, so a backlog need not be read to find the jobs that are not due, nor the reverse.
	now, err := q.AdminNow(ctx)
	if f.State == StatusDue && l.next.At.After(now) {
		l.next.At = endOfTime
	} else if f.State != StatusDue && l.next.At.Before(now) {
		l.next.At = now
	}
	return l, err
}

var endOfTime = time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)

// matching reports which of the jobs have the filter's status, error and text.
func (f JobFilter) matching(ctx context.Context, q *store.Queries, ids []int64) (map[int64]bool, error) {
	text := textmatch.Parse(f.Search)
	rows, err := q.AdminJobFacts(ctx, store.AdminJobFactsParams{Ids: ids, Pattern: text.Pattern(), Largest: largestSearched, WithError: f.Error != ""})
	matches := map[int64]bool{}
	for _, j := range rows {
		matches[j.ID] = (f.status() == "" || j.Status == f.State) &&
			(f.Error == "" || hasFailed(j) && errorKey(j.LastError) == f.Error) &&
			(f.Search == "" || len(matchJob(text, j)) > 0)
	}
	return matches, err
}

// matchJob says what of a job matches the text.
func matchJob(text textmatch.Query, j jobFacts) (by []string) {
	if text.IsNumber(j.ID) {
		by = append(by, "job id")
	}
	by = append(by, text.InJSON("args", j.Kind, j.Args)...)
	for _, tag := range j.Tags {
		if text.In(tag) {
			by = append(by, "tag "+tag)
		}
	}
	if text.In(j.UniqueKey) {
		by = append(by, "unique key "+j.UniqueKey)
	}
	if text.Is(j.Kind) {
		by = append(by, "kind")
	}
	return by
}
