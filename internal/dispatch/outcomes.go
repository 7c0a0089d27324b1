package dispatch

import (
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/batchsize"
	"github.com/fencepost-go/fencepost/internal/execute"
)

// lockedPause is how long an outcome waits when another transaction has its job's row.
const lockedPause = 25 * time.Millisecond

// maxResultBytes is about the most that one statement stores of jobs' results.
const maxResultBytes = 4 << 20

// pending is an attempt whose outcome is not known to be stored.
type pending struct {
	*execute.Attempt
	// maybeStored is set if an earlier try to store it may have committed.
	maybeStored bool
}

// outcomes is the line of outcomes that wait for a round.
type outcomes struct {
	ready []pending
	// locked holds those whose rows were locked, the last of them at lockedAt.
	locked   []pending
	lockedAt time.Time
	// size shrinks to find an outcome that the server refuses.
	size batchsize.Size
}

func newOutcomes(timeout time.Duration) outcomes {
	return outcomes{size: batchsize.New(1, maxBatch, timeout)}
}

func (o *outcomes) add(more ...pending) { o.ready = append(o.ready, more...) }

// putBack returns to the front of the line outcomes that may or may not have been stored.
func (o *outcomes) putBack(unsure []pending) {
	for i := range unsure {
		unsure[i].maybeStored = true
	}
	o.ready = append(unsure, o.ready...)
}

func (o *outcomes) addLocked(p pending) { o.locked, o.lockedAt = append(o.locked, p), time.Now() }

func (o *outcomes) retryLockedAt() time.Time {
	if len(o.locked) == 0 {
		return never
	}
	return o.lockedAt.Add(lockedPause)
}

func (o *outcomes) retryLocked() { o.ready, o.locked = append(o.ready, o.locked...), nil }

// takeBatch removes up to most outcomes from a line. Replies name only the job,
// so two attempts at one job go in different batches.
func takeBatch(line *[]pending, most int) *outcomeBatch {
	b := &outcomeBatch{states: make(map[int64]string, min(len(*line), most))}
	*line = slices.DeleteFunc(*line, func(p pending) bool {
		if _, twice := b.states[p.JobID]; twice || len(b.pending) == most || b.bytes > maxResultBytes {
			return false
		}
		b.add(p)
		return true
	})
	return b
}
