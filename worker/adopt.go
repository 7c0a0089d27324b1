package worker

import (
	"slices"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

const maxAdoptBatch = 200

// adopt gives limit keys to one batch of jobs that have none although their kind
// is limited, because they come from before the limits or from an older deploy.
// No claim takes them until then. It reports whether it keyed any.
func (d *dispatcher) adopt(heads []store.SurveyRow) bool {
	i := slices.IndexFunc(heads, func(head store.SurveyRow) bool {
		// A worker that lacks the key function leaves them to one that has it.
		return head.Limited && !head.Turn && (!head.Keyed || d.handlers[head.Kind].Keyed)
	})
	if i < 0 {
		return false
	}
	h := d.handlers[heads[i].Kind]
	var jobs []store.UnkeyedJobsRow
	if !d.settled(d.control.read(d.ctx, func(q *store.Queries) (err error) {
		jobs, err = q.UnkeyedJobs(d.ctx, store.UnkeyedJobsParams{Kind: h.Name, Batch: int32(d.adoptBatch)})
		return err
	})) {
		d.adoptBatch = max(1, d.adoptBatch/4)
		return false
	}
	d.adoptBatch = min(2*d.adoptBatch, maxAdoptBatch)

	var keys store.KeyJobsParams
	for _, job := range jobs {
		key := ""
		if heads[i].Keyed {
			key = h.keyOf(job.Args)
		}
		keys.Ids, keys.Keys = append(keys.Ids, job.ID), append(keys.Keys, key)
	}
	var keyed int64
	return d.settled(d.control.write(d.ctx, func(q *store.Queries) (err error) {
		keyed, err = q.KeyJobs(d.ctx, keys)
		return err
	})) && keyed > 0
}

// keyOfStored returns the key of a job that is in the database already. Jobs
// that have none share the empty key, so that they still run, or fail visibly.
func (l Limits[T]) keyOfStored(stored []byte) (key string) {
	defer func() { _ = recover() }() // the user's Key, on args that it has never seen
	args, err := input.Decode[T](stored)
	if err != nil {
		return ""
	}
	if found, err := l.keyOf(args); err == nil && found != nil {
		key = *found
	}
	return key
}
