package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/display"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/textmatch"
)

const (
	// failureBudget is how many jobs of each sort [GroupFailures] reads: dead, running, due, not due, and limited.
	failureBudget = 2500
	mostGroups    = 200
)

// FailureGroup is the jobs of one kind and state whose last errors differ only in ids, numbers and addresses.
type FailureGroup struct {
	// Filter lists or selects the group. Its State is "dead" or, for jobs that are being retried, "queued" or "running".
	Filter JobFilter `json:"filter"`
	Jobs   int64     `json:"jobs"`
	// Attempts is the most that any of the jobs has failed.
	Attempts int `json:"attempts"`
	// JobID is the newest of the jobs, and LastError its error.
	JobID     int64  `json:"job_id"`
	LastError string `json:"last_error"`
	// Encrypted is true for the one group that holds all of the kind's encrypted errors, which may differ.
	Encrypted bool `json:"encrypted,omitempty"`
}

// Failures is what [GroupFailures] found.
type Failures struct {
	// Groups holds up to 200: first those being retried, then the dead, and the largest first.
	Groups []FailureGroup `json:"groups"`
	// Looked is how many jobs were read. If Partial is true there were more, so
	// a group may be larger, and others may exist. A group's Filter matches all of its jobs.
	Looked  int64 `json:"looked"`
	Partial bool  `json:"partial"`
}

// GroupFailures groups the dead jobs, and the unfinished ones that have failed an attempt, by kind and error.
// It reads the 2,500 that died last, and up to 10,000 unfinished jobs.
func GroupFailures(ctx context.Context, db DB) (Failures, error) {
	return read(ctx, db, func(q *store.Queries) (f Failures, err error) {
		stretches, err := q.AdminWalkFailing(ctx, store.AdminWalkFailingParams{MostLanes: mostLanes, Budget: failureBudget})
		var ids []int64
		for _, s := range stretches {
			f.Looked, f.Partial, ids = f.Looked+s.Seen, f.Partial || s.Capped, append(ids, s.Ids...)
		}
		var jobs []jobFacts
		if len(ids) > 0 {
			jobs, err = q.AdminJobFacts(ctx, store.AdminJobFactsParams{Ids: ids, WithError: true})
		}
		if f.Groups = groupByError(jobs); len(f.Groups) > mostGroups {
			f.Groups, f.Partial = f.Groups[:mostGroups], true
		}
		return f, err
	})
}

func groupByError(jobs []jobFacts) []FailureGroup {
	groups := map[JobFilter]FailureGroup{}
	for _, j := range slices.DeleteFunc(jobs, func(j jobFacts) bool { return !hasFailed(j) }) {
		filter := JobFilter{State: j.State, Kind: j.Kind, Error: errorKey(j.LastError)}
		g := groups[filter]
		g.Filter, g.Jobs, g.Attempts = filter, g.Jobs+1, max(g.Attempts, failedAttempts(j))
		if j.ID > g.JobID {
			g.JobID, g.LastError, g.Encrypted = j.ID, j.LastError, crypt.IsText(j.LastError)
		}
		groups[filter] = g
	}
	rank := map[string]int{StateDead: 1}
	all := slices.AppendSeq([]FailureGroup{}, maps.Values(groups))
	slices.SortFunc(all, func(a, b FailureGroup) int {
		return cmp.Or(cmp.Compare(rank[a.Filter.State], rank[b.Filter.State]), cmp.Compare(b.Jobs, a.Jobs), cmp.Compare(b.JobID, a.JobID))
	})
	return all
}

func failedAttempts(j jobFacts) int {
	if j.State == StateRunning {
		return int(j.Attempt) - 1
	}
	return int(j.Attempt)
}

func hasFailed(j jobFacts) bool {
	return j.State == StateDead || j.State != StateCompleted && failedAttempts(j) > 0
}

// errorKey names an error's group. It is a hash, so that addresses and logs that hold it hold no error text.
func errorKey(message string) string {
	if crypt.IsText(message) {
		message = crypt.Hidden
	}
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(textmatch.Outline(message))))
}

// Retrying merges the groups that are being retried into one for each kind. Each has
// the error of the kind's largest group, and a Filter that has only the kind.
func (f Failures) Retrying() (kinds []FailureGroup) {
	for _, g := range f.Groups {
		i := slices.IndexFunc(kinds, func(k FailureGroup) bool { return k.Filter.Kind == g.Filter.Kind })
		switch {
		case g.Filter.State == StateDead:
		case i < 0:
			g.Filter = JobFilter{Kind: g.Filter.Kind}
			kinds = append(kinds, g)
		default:
			kinds[i].Jobs, kinds[i].Attempts = kinds[i].Jobs+g.Jobs, max(kinds[i].Attempts, g.Attempts)
		}
	}
	return kinds
}

// Persistent reports whether the group is more than a passing fault: it has three jobs, or one that has failed twice.
func (g FailureGroup) Persistent() bool { return g.Jobs >= 3 || g.Attempts >= 2 }

func checkFailing(ctx context.Context, db DB) (found []Finding, err error) {
	failures, err := GroupFailures(ctx, db)
	for _, g := range failures.Retrying() {
		if g.Persistent() {
			found = append(found, warning(fmt.Sprintf(`See "fencepost jobs failures" and "fencepost jobs show %d".`, g.JobID),
				"kind %q is failing, with %s being retried: %s", g.Filter.Kind, display.Terminal.Count(g.Jobs, "job", "jobs"), display.Web.Error(g.LastError)))
		}
	}
	return found, err
}
