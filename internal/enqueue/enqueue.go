// Package enqueue checks, encodes and inserts jobs, in one statement that works through any driver.
package enqueue

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Kind is what the jobs of a batch share, and their defaults.
type Kind struct {
	Name, Queue string
	MaxAttempts int
	// Keys, unless nil, encrypt the args.
	Keys *crypt.Keys
}

// InWorkflow wraps the transaction in which a parent enqueues its children. Those
// that are alike are then marked as they are inserted, which saves updating each.
type InWorkflow struct{ store.RowQuerier }

// Job is one job to insert.
type Job struct {
	Args     json.RawMessage
	Metadata map[string]string
	Options
}

// Options is what a worker.Option can set and middleware cannot. Zero fields take their defaults.
type Options struct {
	Queue       string
	Priority    int
	MaxAttempts int
	RunAt       time.Time
	Delay       time.Duration
	UniqueKey   string
	UniqueFor   time.Duration
	Debounce    bool
	LimitKey    *string
	Tags        input.Tags
}

// Result is a worker.Enqueued.
type Result struct {
	ID        int64
	Duplicate bool
}

// Insert stores all the jobs or none, and returns their results in input order.
// edited is true if middleware may have left args that are not JSON. It encrypts the args in jobs.
func Insert(ctx context.Context, db store.RowQuerier, kind Kind, jobs []Job, edited bool) ([]Result, error) {
	if len(jobs) == 0 {
		return nil, nil
	}
	if err := checkBatch(jobs, edited); err != nil {
		return nil, err
	}
	for i := range jobs {
		jobs[i].Args = crypt.EncryptJSON(kind.Keys, jobs[i].Args)
	}
	unique := slices.ContainsFunc(jobs, func(j Job) bool { return j.UniqueKey != "" })
	reply, err := send(ctx, db, kind, jobs, unique)
	if store.SchemaMissing(err) {
		return nil, fmt.Errorf("%s: %w", store.SchemaFor(ctx, db).Missing(), err)
	}
	if err != nil {
		return nil, err
	}

	ids := make([]int64, 0, len(jobs))
	if err := json.Unmarshal([]byte(reply), &ids); err != nil {
		return nil, err
	}
	if !unique {
		slices.Sort(ids) // RETURNING promises no order
	}
	results := make([]Result, len(ids))
	for i, id := range ids {
		results[i] = Result{ID: max(id, -id), Duplicate: id < 0}
	}
	return results, nil
}

// send runs the cheapest query that can store the jobs, and returns their ids as JSON.
func send(ctx context.Context, db store.RowQuerier, kind Kind, jobs []Job, unique bool) (string, error) {
	q := store.OneRow(db)
	if !unique && alike(jobs) {
		params := encodeAlike(jobs, kind)
		_, params.InWorkflow = db.(InWorkflow)
		return q.InsertJobsAlike(ctx, params)
	}
	batch, err := encodeBatch(jobs)
	if err != nil {
		return "", err
	}
	if unique && slices.ContainsFunc(jobs, func(j Job) bool { return j.Tags != "" }) {
		return q.PutTaggedJobs(ctx, store.PutTaggedJobsParams{Kind: kind.Name, Queue: kind.Queue, MaxAttempts: int32(kind.MaxAttempts), Jobs: batch})
	}
	if unique {
		return q.PutJobs(ctx, store.PutJobsParams{Kind: kind.Name, Queue: kind.Queue, MaxAttempts: int32(kind.MaxAttempts), Jobs: batch})
	}
	return q.InsertJobs(ctx, store.InsertJobsParams{Kind: kind.Name, Queue: kind.Queue, MaxAttempts: int32(kind.MaxAttempts), Jobs: batch})
}
