package admin

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Signal is a workflow.Signal for one topic, with its payload as JSON.
type Signal struct {
	Name    string          `json:"name"`
	Topic   string          `json:"topic"`
	Payload json.RawMessage `json:"payload,omitempty"`
	// Tags says whose data the payload is; see [Erase].
	Tags []string `json:"tags,omitempty"`
}

// Sent is the outcome of sending a signal.
type Sent struct {
	// Duplicate is true if the topic had this signal already. Its payload stays.
	Duplicate bool `json:"duplicate"`
	// Late is true if a job's wait for this signal had timed out, and so will never see it.
	Late bool `json:"late"`
}

// SendSignal stores a signal and wakes the jobs that wait for it. The signal is kept for
// later waits for keep, or for 30 days if that is zero.
//
// The payload is required, and may be null. Nothing checks that it has the type which
// the handlers expect, and the first signal for a name and topic cannot be replaced.
func SendSignal(ctx context.Context, db DB, s Signal, keep time.Duration) (Sent, error) {
	s.Name = strings.Trim(s.Name, blank)
	switch {
	case keep < 0 || keep > job.MaxWait:
		return Sent{}, refuse(ErrInvalid, "keep is %s; it must be from 0 to 36,500 days", keep)
	case !json.Valid(s.Payload):
		return Sent{}, refuse(ErrInvalid, "the payload is not JSON; a string needs its quotes, and a signal without data needs null")
	}
	tags, badTags := input.Tags("").With(s.Tags...)
	if err := invalid(badTags, input.Label("signal name", s.Name), input.Key("topic", s.Topic), input.Payload("the payload's contents", s.Payload)); err != nil {
		return Sent{}, err
	}
	ctx = withKeys(ctx, db)
	params := store.SendSignalParams{Name: s.Name, Topic: s.Topic, Tags: string(tags), Payload: crypt.EncryptJSON(keysIn(ctx), input.JSONB(string(s.Payload)))}
	if keep > 0 {
		params.Keep = store.Interval(max(keep, time.Microsecond))
	}
	return write(ctx, db, func(q *store.Queries) (Sent, error) {
		row, err := q.SendSignal(ctx, params)
		if err == nil && !row.Duplicate {
			err = record(ctx, q, AuditEntry{Action: "signal", Target: s.Name, Scope: s.Topic, Result: s.Payload})
		}
		return Sent(row), err
	})
}
