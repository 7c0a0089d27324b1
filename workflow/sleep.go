package workflow

import (
	"context"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/wait"
)

// Sleep returns nil once d, at most 100 years, has passed since the job first
// reached this key, by the database clock. Until then it returns [ErrWaiting].
// A later change of d does not move the deadline.
func Sleep(ctx context.Context, key string, d time.Duration) error {
	if d > job.MaxWait {
		return invalid(key, fmt.Errorf("the sleep is %s; the limit is 36,500 days", d))
	}
	_, err := look(ctx, wait.Spec{Key: key, Type: wait.Sleep, Timeout: new(max(d, 0))})
	return err
}

// SleepUntil is [Sleep] until a time in the years 1970 to 9998.
func SleepUntil(ctx context.Context, key string, t time.Time) error {
	if year := t.UTC().Year(); year < 1970 || year > 9998 {
		return invalid(key, fmt.Errorf("the time is %s; it must be in the years 1970 to 9998", t))
	}
	_, err := look(ctx, wait.Spec{Key: key, Type: wait.Sleep, Until: &t})
	return err
}

func look(ctx context.Context, spec wait.Spec) (wait.Finished, error) {
	a, err := attemptFor(ctx, spec.Key)
	if err != nil {
		return wait.Finished{}, err
	}
	return a.Waits.Look(ctx, a, spec)
}
