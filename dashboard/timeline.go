package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/admin"
)

// A step is one entry of a job's timeline.
type step struct {
	badge
	At time.Time
	// Attempt is nil if the step is not one.
	Attempt *admin.Attempt
	Message string
	Effects []admin.Effect
}

// Took is how long the attempt ran, or "" if it has not ended.
func (s step) Took() string {
	if s.Attempt.EndedAt.IsZero() || s.Attempt.StartedAt.IsZero() {
		return ""
	}
	return span(s.Attempt.EndedAt.Sub(s.Attempt.StartedAt))
}

func attemptBadge(a admin.Attempt) badge {
	b, known := map[string]badge{
		"running":               {"is running", "busy"},
		"completed":             {"completed", "good"},
		"error":                 {"failed", "bad"},
		"panic":                 {"panicked", "bad"},
		"timeout":               {"timed out", "bad"},
		"lease_expired":         {"lost its lease", "bad"},
		"in_doubt":              {"stopped on a call in doubt", "warn"},
		"shutdown":              {"was handed back at shutdown", "plain"},
		"cancelled":             {"cancelled the job", "plain"},
		"cancelled_by_operator": {"was cancelled by an operator", "plain"},
	}[a.Outcome]
	if !known {
		b = badge{"ended: " + a.Outcome, "plain"}
	}
	return badge{fmt.Sprintf("Attempt %d %s", a.Attempt, b.Label), b.Tone}
}

// timeline puts a job's attempts and its operators' actions in order, with each
// effect under the attempt that wrote it.
func timeline(job admin.JobDetail) []step {
	steps := []step{{badge: badge{"Enqueued", "plain"}, At: job.CreatedAt}}
	for _, e := range job.History {
		if e.Owner == "" || e.Name == "resolved" || e.Name == "cancelled_by_operator" {
			by := " by " + cmp.Or(e.Operator, "an operator")
			label := map[string]string{
				"run_now": "Made due" + by, "rescheduled": "Moved to another time or priority" + by,
				"retried": "Queued again" + by, "resolved": "A call in doubt was answered" + by, "cancelled_by_operator": "Cancelled" + by,
			}[e.Name]
			steps = append(steps, step{badge: badge{cmp.Or(label, e.Name), "plain"}, At: e.At, Message: e.Message})
		}
	}
	byToken := map[int64]int{}
	for _, a := range job.Attempts {
		byToken[a.FencingToken] = len(steps)
		if a.Outcome == "cancelled_by_operator" {
			a.Error = "" // the note goes with the cancel, at its own time
		}
		steps = append(steps, step{badge: attemptBadge(a), At: cmp.Or(a.StartedAt, a.EndedAt), Attempt: &a, Message: a.Error})
	}
	for _, e := range job.Effects {
		if i, found := byToken[e.FencingToken]; found && e.JobID == job.ID {
			steps[i].Effects = append(steps[i].Effects, e)
			continue
		}
		// The history keeps no snoozes, and only the latest setbacks.
		label := fmt.Sprintf("Attempt %d wrote to the ledger under token %d", e.Attempt, e.FencingToken)
		if e.JobID != job.ID {
			label = "This job waits on a call made by " + writerName(e)
		} else {
			byToken[e.FencingToken] = len(steps)
		}
		steps = append(steps, step{badge: badge{label, effectBadge(e).Tone}, At: e.UpdatedAt, Effects: []admin.Effect{e}})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return a.At.Compare(b.At) })
	return steps
}
