package clock_test

import (
	"context"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	if !clock.Sleep(ctx, 0) {
		t.Error("a live context was reported as ended")
	}
	if cancel(); clock.Sleep(ctx, clock.Day) {
		t.Error("an ended context was reported as live")
	}
}

func TestOutagePauseDoublesUpToASecond(t *testing.T) {
	t.Parallel()
	for failures, want := range map[int]time.Duration{0: 25 * time.Millisecond, 2: 100 * time.Millisecond, 6: time.Second, 1 << 30: time.Second} {
		if got := clock.OutagePause(failures); got != want {
			t.Errorf("after %d failures the pause is %s, want %s", failures, got, want)
		}
	}
}
