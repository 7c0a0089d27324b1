package engine

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/dispatch"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func succeeding() *execute.Handler {
	return &execute.Handler{
		Declaration: job.Declaration{Name: "task", Queue: "default", MaxAttempts: 1}, Rules: job.Rules{Timeout: time.Minute},
		Work: func(context.Context, []*execute.Attempt) error { return nil },
	}
}

func TestEveryMistakeOfRegisteringIsReturned(t *testing.T) {
	e, invalid := Of(New(Config{})), errors.New("an invalid kind")
	e.AddHandler(succeeding(), nil)
	e.AddHandler(succeeding(), nil)
	e.AddHandler(nil, invalid)
	if err := e.Run(t.Context()); !errors.Is(err, invalid) || !strings.Contains(err.Error(), "registered twice") {
		t.Errorf("Run returned %v", err)
	}
}

// slowLog counts the records of attempts that ended.
type slowLog struct {
	slog.Handler
	exits atomic.Int32
}

func (*slowLog) Enabled(context.Context, slog.Level) bool { return true }

func (l *slowLog) Handle(_ context.Context, r slog.Record) error {
	if r.Message == "worker_exit" {
		time.Sleep(300 * time.Millisecond)
		l.exits.Add(1)
	}
	return nil
}

func TestRunOneDeliversItsLogBeforeItReturns(t *testing.T) {
	pool, log := testdb.New(t), new(slowLog)
	e := Of(New(Config{
		Settings: dispatch.Settings{Concurrency: 1, Queues: []string{}, PollInterval: time.Second},
		Pool:     pool, Budget: conn.Budget{Pool: pool}, Lease: time.Hour, Report: report.New(slog.New(log), nil),
	}))
	e.AddHandler(succeeding(), nil)
	testdb.Exec(t, pool, `SELECT fencepost.enqueue('task', '{}')`)
	out, err := e.RunOne(t.Context(), 1, Hooks{})
	if err != nil || out.State != job.Completed || log.exits.Load() != 1 {
		t.Errorf("RunOne returned %+v and %v, with %d records of its end", out, err, log.exits.Load())
	}
}
