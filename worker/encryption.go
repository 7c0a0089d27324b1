package worker

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/store"
)

// deadJobError is the metadata in which a follow-up gets the dead job's error, of at most 1,000 characters.
const deadJobError = "fencepost.dead_job_error"

// decryptedJob returns an attempt's job for its middleware and handler. After an error, neither may run.
func decryptedJob(ctx context.Context, a *execute.Attempt) (raw Job[json.RawMessage], err error) {
	raw = rawJob(&a.Job)
	if raw.Args, err = a.DecryptArgs(ctx); err == nil {
		err = decryptMetadata(ctx, a.Env().Keys, raw.Metadata)
	}
	return raw, err
}

// shownJob returns a job for Config.OnDead, which is also told of jobs that this worker cannot read.
func shownJob(ctx context.Context, keys *crypt.Keys, row *store.ClaimRow) Job[json.RawMessage] {
	raw := rawJob(row)
	raw.Args = keys.ShowJSON(ctx, raw.Args)
	if decryptMetadata(ctx, keys, raw.Metadata) != nil {
		raw.Metadata[deadJobError] = crypt.Hidden
	}
	return raw
}

func decryptMetadata(ctx context.Context, keys *crypt.Keys, metadata map[string]string) error {
	if !crypt.IsText(metadata[deadJobError]) {
		return nil
	}
	message, err := keys.DecryptText(ctx, metadata[deadJobError])
	if err != nil {
		return fmt.Errorf("fencepost: the dead job's error: %w", err)
	}
	metadata[deadJobError] = fmt.Sprintf("%.1000s", message)
	return nil
}
