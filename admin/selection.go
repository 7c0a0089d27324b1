package admin

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/flate"
	"context"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Selection is a counted set of jobs, for [CancelJobs], [RetryJobs] and [RunJobsNow]. It is
// plain data, and can go through a confirmation form and back.
type Selection struct {
	JobFilter
	// AsOf is when the jobs were counted.
	AsOf time.Time `json:"as_of"`
	// Count is how many jobs matched. An action takes no more, lowest ids first.
	Count int64 `json:"count"`
	// IDs names those jobs, in a compact and opaque form. Without it, an action applies the filter
	// again, and leaves out jobs that were enqueued, started, retried or finished after AsOf.
	IDs string `json:"ids,omitempty"`
	// Scheduled and Waiting count the jobs with those statuses, which are work for the future.
	Scheduled int64 `json:"scheduled,omitempty"`
	Waiting   int64 `json:"waiting,omitempty"`
}

// SelectJobs counts the jobs that match a filter, which must name a state. It
// stops at limit unless that is zero, and an action then takes those so many.
// The count is exact, so unlike other reads it can take longer the more jobs are
// in that state or, with a tag, have that tag.
func SelectJobs(ctx context.Context, db DB, filter JobFilter, limit int) (Selection, error) {
	if limit < 0 {
		return Selection{}, refuse(ErrInvalid, "limit is %d; it must be positive, or zero for none", limit)
	}
	f, err := filter.selectable()
	if err != nil {
		return Selection{}, err
	}
	return f.selectJobs(ctx, db, time.Time{}, limit)
}

// SelectFirstJobs is [SelectJobs] for a page that must be quick however many jobs there are. It looks through
// 20,000 jobs, or 10,000 if the filter has an Error or a Search. If more is true, jobs that it did not reach may match too.
func SelectFirstJobs(ctx context.Context, db DB, filter JobFilter) (s Selection, more bool, err error) {
	f, err := filter.selectable()
	if err != nil {
		return Selection{}, false, err
	}
	most := 2 * budget
	if f == (JobFilter{State: f.stored().State}) { // every job that is read matches
		s, err = f.selectJobs(ctx, db, time.Time{}, most)
		return s, s.Count == int64(most), err
	}
	if f.readsText() {
		most = budget
	}
	s, err = read(ctx, db, func(q *store.Queries) (Selection, error) {
		var jobs []selectedJob
		if jobs, more, err = f.firstJobs(ctx, q, most); err != nil {
			return Selection{}, err
		}
		return f.selection(ctx, q, jobs)
	})
	return s, more, err
}

func (f JobFilter) selectable() (JobFilter, error) {
	f, err := f.tidy()
	if err == nil && f.State == "" {
		err = refuse(ErrInvalid, "a bulk action needs a state, such as dead or queued")
	}
	return f, err
}

// firstJobs returns the matches among the first jobs that a list would look through.
func (f JobFilter) firstJobs(ctx context.Context, q *store.Queries, most int) (_ []selectedJob, more bool, err error) {
	var ids []int64
	l := leg{next: f.start()}
	for seen := 0; seen < most && !l.last; seen += stretch {
		if l, err = f.refinedStep(ctx, q, l.next); err != nil {
			return nil, false, err
		}
		ids = append(ids, collect(l.matches, func(p position) int64 { return p.ID })...)
	}
	// A job that is tried again during the walk moves ahead of it, and is met twice.
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	if f.State != StateQueued || len(ids) == 0 {
		return collect(ids, func(id int64) selectedJob { return selectedJob{ID: id, Status: f.State} }), !l.last, nil
	}
	facts, err := q.AdminJobFacts(ctx, store.AdminJobFactsParams{Ids: ids})
	return collect(facts, func(j jobFacts) selectedJob { return selectedJob{ID: j.ID, Status: j.Status} }), !l.last, err
}

type selectedJob = store.AdminSelectJobsRow

func (f JobFilter) selectJobs(ctx context.Context, db DB, unchangedSince time.Time, limit int) (Selection, error) {
	settings := scanSettings
	if limit > 0 {
		settings = sampleSettings
	}
	params := store.AdminSelectJobsParams{
		State: f.stored().State, Status: f.status(), Kind: f.Kind, Queue: f.Queue, Tag: f.Tag,
		Attempted: f.Error != "" && f.State != StateDead, AsOf: orNull(unchangedSince),
	}
	if !f.readsText() {
		params.StopAt = int64(limit)
	}
	return transact(ctx, db, settings, func(q *store.Queries) (Selection, error) {
		jobs, err := q.AdminSelectJobs(ctx, params)
		slices.SortFunc(jobs, func(a, b selectedJob) int { return cmp.Compare(a.ID, b.ID) })
		if err == nil && f.readsText() {
			jobs, err = f.narrow(ctx, q, jobs, limit)
		}
		if err != nil {
			return Selection{}, err
		}
		return f.selection(ctx, q, jobs)
	})
}

func (f JobFilter) selection(ctx context.Context, q *store.Queries, jobs []selectedJob) (s Selection, err error) {
	ids := collect(jobs, func(j selectedJob) int64 { return j.ID })
	slices.Sort(ids)
	s = Selection{JobFilter: f}.of(ids)
	for _, j := range jobs {
		switch j.Status {
		case StatusScheduled:
			s.Scheduled++
		case StatusWaiting:
			s.Waiting++
		}
	}
	s.AsOf, err = q.AdminNow(ctx)
	return s, err
}

// narrow keeps the first jobs that match the filter's error and text.
func (f JobFilter) narrow(ctx context.Context, q *store.Queries, jobs []selectedJob, limit int) (kept []selectedJob, err error) {
	for some := range slices.Chunk(jobs, maxLimit) {
		matches, err := f.matching(ctx, q, collect(some, func(j selectedJob) int64 { return j.ID }))
		if err != nil {
			return nil, err
		}
		kept = append(kept, slices.DeleteFunc(some, func(j selectedJob) bool { return !matches[j.ID] })...)
		if limit > 0 && len(kept) >= limit {
			return kept[:limit], nil
		}
	}
	return kept, nil
}

// Split returns the first n jobs and the rest, so that a caller can report progress between
// the parts. Their Scheduled and Waiting are zero. A selection without IDs is not split.
func (s Selection) Split(n int) (first, rest Selection) {
	ids, err := s.ids()
	if err != nil {
		return s, s.of(nil) // an action on s reports the error
	}
	n = min(max(n, 1), len(ids))
	return s.of(ids[:n]), s.of(ids[n:])
}

// of returns the selection with these jobs, whose ids must be sorted. It stores the gaps between them, compressed.
func (s Selection) of(ids []int64) Selection {
	s = Selection{JobFilter: s.JobFilter, AsOf: s.AsOf, Count: int64(len(ids))}
	if len(ids) == 0 {
		return s
	}
	var gaps []byte
	var last int64
	for _, id := range ids {
		gaps, last = binary.AppendVarint(gaps, id-last), id
	}
	// These fail only for an unknown level, or if the buffer does.
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.BestSpeed)
	_, _ = w.Write(gaps)
	_ = w.Close()
	s.IDs = base64.RawURLEncoding.EncodeToString(packed.Bytes())
	return s
}

func (s Selection) ids() (ids []int64, err error) {
	r := bufio.NewReader(flate.NewReader(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(s.IDs))))
	var last int64
	for range s.Count {
		gap, err := binary.ReadVarint(r)
		if err != nil {
			return nil, refuse(ErrInvalid, "the selection's ids are damaged, or fewer than its count; get it from SelectJobs")
		}
		last += gap
		ids = append(ids, last)
	}
	return ids, nil
}
