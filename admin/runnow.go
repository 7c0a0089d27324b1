package admin

import (
	"context"
	"strings"

	"github.com/fencepost-go/fencepost/internal/store"
)

// RunNow makes a queued job due, and keeps the note in its history. If the job is
// sleeping, that sleep ends early. The job keeps its attempts, limits and pauses
// still apply to it, and one that is already due keeps its place in line.
//
// A job in another state gives [ErrWrongState]. So does one that waits only for
// signals or children, since it would just wait again: see [SendSignal].
func RunNow(ctx context.Context, db DB, id int64, note string) error {
	return action{makingDue.name, makingDue.states, makingDue.rule, runNow}.one(ctx, db, id, note)
}

var makingDue = action{"run_now", []string{StateQueued}, "only a queued job can be run now", makeDue}

func runNow(ctx context.Context, q *store.Queries, jobs []lockedJob, note string) ([]Refusal, error) {
	row, err := jobRow(ctx, q, jobs[0].ID, false)
	if err == nil && row.Status == StatusWaiting {
		err = endSleeps(ctx, q, newJob(row))
	}
	if err != nil {
		return nil, err
	}
	return makeDue(ctx, q, jobs, note)
}

func makeDue(ctx context.Context, q *store.Queries, jobs []lockedJob, note string) ([]Refusal, error) {
	if err := q.AdminRunNow(ctx, store.AdminRunNowParams{Ids: jobIDs(jobs), Note: strings.TrimSpace(note)}); err != nil {
		return nil, err
	}
	return nil, q.Wake(ctx, "work")
}

// endSleeps refuses a waiting job that has no sleep to end, and something else to wait for.
func endSleeps(ctx context.Context, q *store.Queries, j Job) error {
	ended, err := q.AdminEndSleeps(ctx, store.AdminEndSleepsParams{JobID: j.ID, FencingToken: j.FencingToken})
	if err != nil || ended > 0 {
		return err
	}
	jobs := []Job{j}
	if err := addOpenWaits(ctx, q, jobs); err != nil || len(jobs[0].WaitingFor) == 0 {
		return err
	}
	w, advice := jobs[0].WaitingFor[0], "send the signal instead"
	if w.Type == WaitChildren {
		advice = "it goes on when they have ended or been cancelled"
	}
	return refuse(ErrWrongState, "job %d would only wait again for %.700s; %s", j.ID, w, advice)
}
