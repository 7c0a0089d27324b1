package worker

import (
	"context"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	onDeadTimeout = 10 * time.Second
	// So many calls of OnDead run at once, and so many more may wait.
	mournersAtOnce, mournersWaiting = 8, 10_000
)

// mourner calls Config.OnDead away from the worker's loops, which it must not hold up.
type mourner struct {
	cfg *Config
	// turns has a value for each call that runs.
	turns chan struct{}

	mu    sync.Mutex
	calls int
	// quiet has a value when the last call may have returned.
	quiet chan struct{}
}

func newMourner(cfg *Config) *mourner {
	return &mourner{cfg: cfg, turns: make(chan struct{}, mournersAtOnce), quiet: make(chan struct{}, 1)}
}

func (m *mourner) mourn(ctx context.Context, row *store.ClaimRow, cause error) {
	if m.cfg.OnDead == nil {
		return
	}
	if m.count(1) > mournersAtOnce+mournersWaiting {
		m.count(-1)
		m.cfg.Logger.ErrorContext(ctx, "on_dead_skipped", "job_id", row.ID, "hint", "jobs die faster than Config.OnDead returns")
		return
	}
	go func() {
		defer m.count(-1)
		m.turns <- struct{}{}
		defer func() { <-m.turns }()
		// The job is over, so ledger calls are refused as outside one.
		ctx, cancel := context.WithTimeout(claim.With(context.WithoutCancel(ctx), nil), onDeadTimeout)
		defer cancel()
		defer func() {
			if p := recover(); p != nil {
				m.cfg.Logger.ErrorContext(ctx, "on_dead_panicked", "job_id", row.ID, "error", panicked(p).Error())
			}
		}()
		m.cfg.OnDead(ctx, rawJob(row), cause)
	}()
}

func (m *mourner) count(delta int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls += delta; delta < 0 && m.calls == 0 {
		select {
		case m.quiet <- struct{}{}:
		default:
		}
	}
	return m.calls
}

// wait returns when every call has, or has ignored the end of its context.
func (m *mourner) wait() {
	patience := time.After(onDeadTimeout + returnGrace)
	for m.count(0) > 0 {
		select {
		case <-m.quiet:
		case <-patience:
			return
		}
	}
}
