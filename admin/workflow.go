package admin

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Progress is what a job last gave to worker.SetProgress.
type Progress struct {
	// Done counts towards Total, which is zero if it is not known.
	Done    int64  `json:"done"`
	Total   int64  `json:"total"`
	Message string `json:"message,omitempty"`
}

// Undo is a job that another has registered, to run if that one ends dead or cancelled.
type Undo struct {
	Key  string `json:"key"`
	Kind string `json:"kind"`
	// JobID is zero until the undo has been enqueued.
	JobID int64 `json:"job_id,omitempty"`
	// State is "registered" until then, next the state of its job, and "pruned" once that is gone.
	State string `json:"state"`
}

// addWorkflow fills in the job's waits, and the jobs that it is tied to.
func (d *JobDetail) addWorkflow(ctx context.Context, q *store.Queries) error {
	waits, err := readWaits(ctx, q, store.AdminWaitsParams{Ids: []int64{d.ID}, Most: budget, MostReturned: maxLimit})
	if err != nil {
		return err
	}
	d.Waits = waits[d.ID]
	hasGroups := false
	for _, w := range d.Waits {
		hasGroups = hasGroups || w.Children != nil
		if w.State == WaitOpen && d.Status == StatusWaiting {
			d.WaitingFor = append(d.WaitingFor, w)
		}
	}
	if hasGroups {
		if d.Children, err = listChildren(ctx, q, d.ID, ChildFilter{}, position{}, shownChildren); err != nil {
			return err
		}
	}
	parents, err := q.AdminParents(ctx, store.AdminParentsParams{ChildID: d.ID, Most: maxLimit})
	if err != nil {
		return err
	}
	d.Parents = collect(parents, func(r store.AdminParentsRow) Parent { return Parent{r.ParentID, r.Key, r.Detached} })
	undos, err := q.AdminUndos(ctx, store.AdminUndosParams{JobID: d.ID, Most: maxLimit})
	d.Undos = collect(undos, newUndo)
	return err
}

// shownChildren is how many children a [JobDetail] holds.
const shownChildren = 20

func newUndo(r store.AdminUndosRow) Undo {
	switch {
	case r.UndoJobID == 0:
		r.State = "registered"
	case r.State == "":
		r.State = "pruned"
	}
	return Undo{Key: r.Key, Kind: r.Kind, JobID: r.UndoJobID, State: r.State}
}
