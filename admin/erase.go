package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// eraseRows is how many rows, other than jobs, one transaction of an erasure changes.
	eraseRows = 2000
	// mostPasses bounds an erasure whose tag keeps getting new data.
	mostPasses = 5
)

// Erasure is what one call of [Erase] did, and what it had to leave.
type Erasure struct {
	Tag string `json:"tag"`
	// Complete is true if nothing of the tag's data was left.
	Complete bool `json:"complete"`
	// Jobs counts the jobs that were erased, and Cancelled those of them that had to be cancelled first.
	Jobs      int64 `json:"jobs"`
	Cancelled int64 `json:"cancelled"`
	// Effects counts ledger rows, and Requests the records of HTTP requests.
	Effects  int64 `json:"effects"`
	Requests int64 `json:"requests"`
	Signals  int64 `json:"signals"`
	// Copies counts what workflows had kept: signals' payloads, children's endings and undos' args.
	Copies int64 `json:"copies"`
	// AuditEntries counts the entries of the audit log that lost their note and result.
	AuditEntries int64 `json:"audit_entries"`
	// Schedules names those that were removed. A worker whose code declares one stores it again when it starts.
	Schedules []string `json:"schedules,omitempty"`
	// Left holds the first 1,000 things that could not be erased yet.
	Left []Leftover `json:"left,omitempty"`
}

// The reasons for a [Leftover].
const (
	// LeftInDoubt is an external call that is in doubt or in progress. [Resolve] it, and erase again.
	LeftInDoubt = "call_in_doubt"
	// LeftUndo is an undo that has not ended, or a child of one. Let it end, or cancel it, and erase again.
	LeftUndo = "undo_unfinished"
	// LeftForUndos is the ledger rows and the undos' args of a job whose undos have not all ended.
	LeftForUndos = "needed_by_undos"
	// LeftArriving means that new data got the tag during each pass. Stop what adds it, and erase again.
	LeftArriving = "still_arriving"
)

// Leftover is data that an erasure had to leave. Scope and Key are set for a call.
type Leftover struct {
	Reason string `json:"reason"`
	JobID  int64  `json:"job_id,omitempty"`
	Scope  string `json:"scope,omitempty"`
	Key    string `json:"key,omitempty"`
}

// Erase removes a tag's data for good. It cancels the tag's queued, running and dead jobs, ends
// its running requests and removes its schedules. It then erases args, metadata, results, progress,
// error text, notes, signals' payloads and stored responses, also where the job was pruned long ago.
//
// Tags and keys stay, so no effect happens again: replaying an erased result gives
// ledger.ErrErased, and an erased job cannot be retried.
//
// Undos still run, and calls in doubt still need an answer. Their data is listed in
// [Erasure.Left], which is not an error: call Erase again until [Erasure.Complete] is true.
// On a pool or connection it commits a batch at a time, and after an error the result tells what was committed.
func Erase(ctx context.Context, db DB, tag string) (Erasure, error) {
	e := eraser{db: db, Erasure: Erasure{Tag: strings.Trim(tag, blank)}}
	if err := invalid(input.Label("tag", e.Tag)); err != nil {
		return e.Erasure, err
	}
	// It is recorded first, since it may be cut short after any batch.
	err := e.record(ctx, "erase", "")
	if err == nil {
		err = e.run(ctx)
	}
	if err == nil {
		err = e.record(ctx, "erase_ended", fmt.Sprintf("jobs: %d, ledger rows: %d, requests: %d, signals: %d, schedules: %d, left: %d",
			e.Jobs, e.Effects, e.Requests, e.Signals, len(e.Schedules), len(e.Left)))
	}
	return e.Erasure, err
}

type eraser struct {
	Erasure
	db DB
	// spared holds the jobs whose ledger rows an undo may still read.
	spared []int64
}

func (e *eraser) record(ctx context.Context, action, detail string) error {
	_, err := write(ctx, e.db, func(q *store.Queries) (struct{}, error) {
		return struct{}{}, record(ctx, q, AuditEntry{Action: action, Target: e.Tag, Detail: detail})
	})
	return err
}

// run makes passes until one finds nothing. Until it is cancelled, a job can add children and rows behind a pass.
func (e *eraser) run(ctx context.Context) error {
	for range mostPasses {
		before := e.total()
		if err := e.pass(ctx); err != nil {
			return err
		}
		if e.total() == before {
			e.Complete = len(e.Left) == 0
			return nil
		}
	}
	e.Left = append(e.Left[:min(len(e.Left), maxLimit-1)], Leftover{Reason: LeftArriving})
	return nil
}

func (e *eraser) total() int64 {
	return e.Jobs + e.Effects + e.Requests + e.Signals + e.Copies + e.AuditEntries + int64(len(e.Schedules))
}

// pass goes from what makes data to what keeps it. A job that is pruned meanwhile hands its
// tags to its rows, so the rows with tags of their own come after the jobs.
func (e *eraser) pass(ctx context.Context) error {
	e.Left, e.spared = nil, []int64{}
	for _, step := range []func(context.Context) error{e.schedules, e.requests, e.jobs, e.signals, e.taggedRows, e.auditEntries, e.listCalls} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (e *eraser) leave(l Leftover) {
	if len(e.Left) < maxLimit {
		e.Left = append(e.Left, l)
	}
}

// repeat commits batches, and adds their sizes to count, until one is not full.
func (e *eraser) repeat(ctx context.Context, count *int64, erase func(*store.Queries) (int64, error)) error {
	for {
		n, err := write(ctx, e.db, erase)
		if *count += n; err != nil || n < eraseRows {
			return err
		}
	}
}

func (e *eraser) schedules(ctx context.Context) error {
	for {
		names, err := write(ctx, e.db, func(q *store.Queries) ([]string, error) {
			return q.EraseSchedules(ctx, store.EraseSchedulesParams{Tag: e.Tag, Batch: eraseRows})
		})
		if e.Schedules = append(e.Schedules, names...); err != nil || len(names) < eraseRows {
			return err
		}
	}
}

func (e *eraser) requests(ctx context.Context) error {
	return e.repeat(ctx, &e.Requests, func(q *store.Queries) (int64, error) {
		return q.EraseRequests(ctx, store.EraseRequestsParams{Tag: e.Tag, Batch: eraseRows})
	})
}

func (e *eraser) signals(ctx context.Context) error {
	return e.repeat(ctx, &e.Signals, func(q *store.Queries) (int64, error) {
		return q.EraseSignals(ctx, store.EraseSignalsParams{Tag: e.Tag, Batch: eraseRows})
	})
}

func (e *eraser) auditEntries(ctx context.Context) error {
	return e.repeat(ctx, &e.AuditEntries, func(q *store.Queries) (int64, error) {
		return q.EraseAuditEntries(ctx, store.EraseAuditEntriesParams{Tag: e.Tag, Batch: eraseRows})
	})
}

func (e *eraser) taggedRows(ctx context.Context) error {
	if err := e.copies(ctx, nil); err != nil {
		return err
	}
	return e.effects(ctx, nil)
}

// copies erases what workflows keep for these jobs or, if ids is nil, under the tag itself.
func (e *eraser) copies(ctx context.Context, ids []int64) error {
	err := e.repeat(ctx, &e.Copies, func(q *store.Queries) (int64, error) {
		return q.EraseWaits(ctx, store.EraseWaitsParams{Ids: ids, Tag: e.Tag, Batch: eraseRows})
	})
	if err != nil {
		return err
	}
	return e.repeat(ctx, &e.Copies, func(q *store.Queries) (int64, error) {
		return q.EraseChildren(ctx, store.EraseChildrenParams{Ids: ids, Tag: e.Tag, Batch: eraseRows})
	})
}

// effects erases the ledger rows of these jobs or, if ids is nil, those that have the tag themselves.
func (e *eraser) effects(ctx context.Context, ids []int64) error {
	return e.repeat(ctx, &e.Effects, func(q *store.Queries) (int64, error) {
		return q.EraseEffects(ctx, store.EraseEffectsParams{Ids: ids, Tag: e.Tag, Spared: e.spared, Batch: eraseRows})
	})
}

func (e *eraser) listCalls(ctx context.Context) error {
	calls, err := read(ctx, e.db, func(q *store.Queries) ([]store.UnerasedCallsRow, error) {
		return q.UnerasedCalls(ctx, store.UnerasedCallsParams{Tag: e.Tag, Most: maxLimit})
	})
	for _, c := range calls {
		e.leave(Leftover{Reason: LeftInDoubt, JobID: c.JobID, Scope: c.Scope, Key: c.Key})
	}
	return err
}

func (e *eraser) jobs(ctx context.Context) error {
	for after := int64(0); ; {
		ids, err := read(ctx, e.db, func(q *store.Queries) ([]int64, error) {
			return q.TaggedJobs(ctx, store.TaggedJobsParams{Tag: e.Tag, AfterID: after, Batch: batch})
		})
		if err != nil || len(ids) == 0 {
			return err
		}
		b, err := write(ctx, e.db, func(q *store.Queries) (erasedJobs, error) { return eraseJobs(ctx, q, e.Tag, ids) })
		if err != nil {
			return err
		}
		e.Jobs, e.Cancelled, after = e.Jobs+b.changed, e.Cancelled+b.cancelled, slices.Max(ids)
		for _, l := range b.left {
			e.leave(l)
			e.spared = append(e.spared, l.JobID)
		}
		if err := e.rowsOf(ctx, b); err != nil {
			return err
		}
	}
}

// rowsOf follows the commit of the cancellations, after which these jobs can write nothing.
func (e *eraser) rowsOf(ctx context.Context, b erasedJobs) error {
	if len(b.erased) == 0 {
		return nil
	}
	if err := e.copies(ctx, b.erased); err != nil || len(b.settled) == 0 {
		return err
	}
	if err := e.effects(ctx, b.settled); err != nil {
		return err
	}
	return e.repeat(ctx, &e.Copies, func(q *store.Queries) (int64, error) {
		return q.EraseUndos(ctx, store.EraseUndosParams{Ids: b.settled, Batch: eraseRows})
	})
}

// erasedJobs is what became of one batch of jobs.
type erasedJobs struct {
	// erased holds the jobs whose own rows are now empty, and settled those of them that no undo needs.
	erased, settled    []int64
	left               []Leftover
	changed, cancelled int64
}

func eraseJobs(ctx context.Context, q *store.Queries, tag string, ids []int64) (b erasedJobs, err error) {
	if _, err := q.AdminLockJobs(ctx, ids); err != nil {
		return b, err
	}
	jobs, err := q.JobsToErase(ctx, store.JobsToEraseParams{Ids: ids, Tag: tag})
	if err != nil {
		return b, err
	}
	var unfinished []lockedJob
	for _, j := range jobs {
		switch {
		case j.ServesUndo:
			b.left = append(b.left, Leftover{Reason: LeftUndo, JobID: j.ID})
			continue
		case j.HasUndos:
			b.left = append(b.left, Leftover{Reason: LeftForUndos, JobID: j.ID})
		default:
			b.settled = append(b.settled, j.ID)
		}
		b.erased = append(b.erased, j.ID)
		if slices.Contains(cancelling.states, j.State) {
			unfinished = append(unfinished, lockedJob{ID: j.ID})
		}
	}
	if b.cancelled = int64(len(unfinished)); b.cancelled > 0 {
		_, err = cancel(ctx, q, unfinished, "")
	}
	if err == nil && len(b.erased) > 0 {
		b.changed, err = q.EraseJobs(ctx, b.erased)
	}
	return b, err
}
