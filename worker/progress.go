package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Progress is how far a job has come.
type Progress struct {
	// Done counts towards Total, which is zero if it is not known.
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
	// Message is cut to 4,096 bytes.
	Message string `json:"message,omitempty"`
}

// SetProgress reports the running job's progress. It runs no query, so call it as
// often as you like: the worker stores the latest report about once a second, and
// with the attempt's outcome. A report from an attempt that has lost the job is never stored.
func SetProgress(ctx context.Context, p Progress) error {
	a, err := runningAttempt(ctx, "SetProgress")
	if err != nil {
		return err
	}
	p.Message = a.Env().Keys.EncryptText(input.Message(p.Message))
	data, err := input.Encode(p)
	if err == nil {
		a.SetProgress(string(data))
	}
	return err
}

// GetProgress returns a job's last stored progress, which outlasts the attempt that
// reported it, or the zero value if there is none. It may return [ErrJobNotFound].
func GetProgress(ctx context.Context, db DB, jobID int64) (p Progress, err error) {
	if db == nil {
		return p, errors.New("fencepost: worker.GetProgress: db is nil")
	}
	stored, err := store.OneRow(db).JobProgress(ctx, jobID)
	switch {
	case err != nil:
	case stored == "":
		err = ErrJobNotFound
	default:
		p, err = input.Decode[Progress]([]byte(stored))
		p.Message = effect.KeysFor(ctx, db).ShowText(ctx, p.Message)
	}
	if err != nil {
		return p, fmt.Errorf("fencepost: the progress of job %d: %w", jobID, err)
	}
	return p, nil
}
