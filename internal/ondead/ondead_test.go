package ondead

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

func TestWaitMakesEveryCallOrSaysHowManyItSkipped(t *testing.T) {
	for name, c := range map[string]struct {
		each    time.Duration
		stopped bool
		made    int32
		err     string
	}{
		"slow calls":            {each: time.Second, made: 200},
		"slow calls at a stop":  {each: 7 * time.Second, stopped: true, made: 3 * atOnce, err: "176 dead job(s)"},
		"calls that stay stuck": {each: time.Hour, made: atOnce, err: "192 dead job(s)"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var made atomic.Int32
				r := New(func(context.Context, *store.ClaimRow, error) {
					time.Sleep(c.each)
					made.Add(1)
					panic("which ends only this call")
				}, slog.New(slog.DiscardHandler), nil)
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				for range 200 {
					r.Call(ctx, &store.ClaimRow{}, nil)
				}
				if c.stopped {
					stop()
				}
				err := r.Wait(ctx, 20*time.Second)
				atReturn := made.Load()
				time.Sleep(2 * time.Hour)
				if (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
					t.Errorf("Wait returned %v, want %q", err, c.err)
				}
				if made.Load() != c.made || err == nil && atReturn != c.made {
					t.Errorf("%d calls were made, %d of them when Wait returned; want %d", made.Load(), atReturn, c.made)
				}
			})
		})
	}
}
