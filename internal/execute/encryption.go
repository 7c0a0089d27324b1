package execute

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/fencepost-go/fencepost/internal/crypt"
)

// repeatAfter spaces the log events about one kind's encryption, which a backlog would repeat for each job.
const repeatAfter = time.Minute

// DecryptArgs returns the job's args in plain text.
func (a *Attempt) DecryptArgs(ctx context.Context) ([]byte, error) {
	keys := a.Env().Keys
	if keys != nil && !crypt.IsJSON(a.Job.Args) {
		a.logRarely(slog.LevelWarn, "args_not_encrypted", slog.String("hint", "unless the job is older than the keys, it was enqueued without them: "+
			"from SQL, on a pool that lacks Keys.Configure, or through worker.SQL without Keys.Context"))
	}
	args, err := keys.DecryptJSON(ctx, a.Job.Args)
	if err != nil {
		return nil, fmt.Errorf("fencepost: the job's args: %w", err)
	}
	return args, nil
}

// reportMissingKey says why the job was snoozed, if that was for want of a key.
func (a *Attempt) reportMissingKey(err error) {
	if why, missing := errors.AsType[crypt.NoKeyError](err); missing {
		a.logRarely(slog.LevelError, "key_missing", slog.String("error", why.Error()),
			slog.String("hint", "the job waits for a worker that has its key, and spends no attempt"))
	}
}

func (a *Attempt) logRarely(level slog.Level, event string, attrs ...slog.Attr) {
	logged, about := &a.execution.Load().runner.logged, [2]string{event, a.Kind}
	now := time.Now()
	last, before := logged.LoadOrStore(about, now)
	if !before || now.Sub(last.(time.Time)) >= repeatAfter && logged.CompareAndSwap(about, last, now) {
		a.Log(a.Context(), level, event, attrs...)
	}
}
