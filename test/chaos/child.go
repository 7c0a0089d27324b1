//go:build unix

package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver for OnceSQL

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// envWorker holds a workerSpec as JSON, and makes this program a worker process.
const envWorker = "FENCEPOST_CHAOS_WORKER"

const (
	// handlerConns is how many connections a worker's handlers share.
	handlerConns = 6
	poolSize     = handlerConns + 2
)

type workerSpec struct {
	Database, Provider string
	Keyring            string
	Release            int
	Rules              check.Rules
	variant
}

// command is what the run tells a worker process, on its standard input.
type command string

// All but the last make the next handler to reach that point report it and wait there.
const (
	inHandler     command = "in a handler"
	inTransaction command = "in a ledger transaction"
	// inHiddenTransaction is out of eviction's sight, which leaves the commit gate alone to stop it.
	inHiddenTransaction command = "in a transaction that eviction misses"
	afterCommit         command = "after the ledger's commit"
	afterSend           command = "after a send"
	inBatch             command = "in a batch's transaction"
	inRequest           command = "in an HTTP request"
	// starving is in a handler that has taken all of the pool's connections.
	starving command = "by a handler"
	// carryOn ends the command before it.
	carryOn command = "carry on"
)

// report is what a worker process tells the run, on its standard output. One of the first five is set.
type report struct {
	Beat    time.Time        `json:",omitzero"`
	Event   worker.EventName `json:",omitempty"`
	Reached command          `json:",omitempty"`
	Saw     *check.Sighting  `json:",omitempty"`
	Failed  *check.Failure   `json:",omitempty"`
	Job     int64            `json:",omitempty"`
	Token   int64            `json:",omitempty"`
	Backend uint32           `json:",omitempty"`
}

func runWorker(specJSON string) error {
	var spec workerSpec
	if err := json.Unmarshal([]byte(specJSON), &spec); err != nil {
		return fmt.Errorf("%s: %w", envWorker, err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	database := fmt.Sprintf("%s&pool_max_conns=%d", spec.Database, poolSize)
	if spec.Role != "" {
		database += "&user=" + spec.Role
	}
	pool, err := openPool(ctx, database, spec.Keyring)
	if err != nil {
		return err
	}
	a := &app{spec: spec, puppet: &puppet{pool: pool, out: json.NewEncoder(os.Stdout)}}
	if a.sql, err = sql.Open("pgx", spec.Database); err != nil {
		return err
	}
	a.sql.SetMaxOpenConns(3)
	a.sql.SetMaxIdleConns(3)
	log := slog.New(slog.NewTextHandler(a.puppet, &slog.HandlerOptions{Level: slog.LevelWarn})).With("pid", os.Getpid())
	w, err := worker.New(pool, worker.Config{Concurrency: 32, Lease: lease, ShutdownGrace: time.Second / 2, Logger: log, Observer: a})
	if err != nil {
		return err
	}
	a.register(w)
	if err := a.serve(log); err != nil {
		return err
	}
	// These two end with the process.
	go a.obey(ctx)
	go a.witness(ctx, w, spec.Database)

	// Run fails if the database is away as it starts, and a supervisor would start it again.
	for ok := true; ok; ok = sleep(ctx, beat) {
		if err := w.Run(ctx); err != nil {
			log.Error("run_failed", "error", err)
		}
	}
	return nil
}

// puppet is the part of a worker process that answers to the run.
type puppet struct {
	pool *pgxpool.Pool

	mu    sync.Mutex
	out   *json.Encoder
	armed command
	// released ends at the next command.
	released context.Context
}

func (p *puppet) tell(r report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.out.Encode(r) // if the run is gone, its watchdog ends this process
}

// saw reports the value that was given for a step or a wait, by a call that began then.
func (p *puppet) saw(ref int64, name string, value int64, began time.Time) {
	p.tell(report{Saw: &check.Sighting{Ref: ref, Name: name, Value: value, Span: check.Span{From: began, To: time.Now()}}})
}

// failed reports a job's own error, if it is one.
func (p *puppet) failed(job worker.Job[task], err error) {
	if err != nil && !errors.Is(err, workflow.ErrWaiting) {
		p.tell(report{Failed: &check.Failure{
			Job: job.ID, Token: job.FencingToken, At: time.Now(),
			Refused: strings.Contains(err.Error(), tooManyConnections), Erased: errors.Is(err, ledger.ErrErased),
		}})
	}
}

func (p *puppet) obey(ctx context.Context) {
	in := json.NewDecoder(os.Stdin)
	for c := carryOn; ; {
		current, release := context.WithCancel(context.WithoutCancel(ctx))
		p.mu.Lock()
		p.armed, p.released = c, current
		p.mu.Unlock()
		err := in.Decode(&c)
		release()
		if err != nil {
			return
		}
	}
}

// disarm reports, once, that the run is waiting at this point. released ends when the wait there is over.
func (p *puppet) disarm(point command) (armed bool, released context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if armed = p.armed == point; armed {
		p.armed = carryOn
	}
	return armed, p.released
}

// reach holds the handler if the run is waiting for one at this point. Only a shutdown makes it
// fail: a handler that has lost its lease goes on, as one would that had not looked.
func (p *puppet) reach(ctx context.Context, point command, job worker.Job[task], tx transaction) error {
	armed, released := p.disarm(point)
	if !armed {
		return nil
	}
	r := report{Reached: point, Job: job.ID, Token: job.FencingToken}
	if tx != nil {
		if err := tx(`SELECT pg_backend_pid()`).Scan(&r.Backend); err != nil {
			return err
		}
	}
	if point == inHiddenTransaction {
		if err := tx(`SELECT set_config('application_name', 'hidden', true)`).Scan(new(string)); err != nil {
			return err
		}
	}
	if point == starving && !p.starve(released) {
		return nil
	}
	p.tell(r)
	select {
	case <-released.Done():
	case <-ctx.Done():
	}
	if cause := context.Cause(ctx); errors.Is(cause, worker.ErrShutdown) {
		return cause
	}
	return nil
}

// starve asks for every connection of the pool, the worker's spares too, and keeps those that it
// gets until ctx ends. It reports whether it got all that the handlers share.
func (p *puppet) starve(ctx context.Context) bool {
	taken := make(chan struct{}, poolSize)
	for range poolSize {
		go func() {
			if conn, err := p.pool.Acquire(ctx); err == nil {
				taken <- struct{}{}
				<-ctx.Done()
				conn.Release()
			}
		}()
	}
	for range handlerConns {
		if _, ok := receive(ctx, brief, taken); !ok {
			return false
		}
	}
	return true
}

// witness keeps the clock by which recovery is judged. A beat needs this process to get the
// processor and the database to commit a write, as a takeover does.
func (p *puppet) witness(ctx context.Context, w *worker.Worker, database string) {
	for strings.Contains(fmt.Sprint(w.Health()), "not running") && sleep(ctx, beat/10) {
		continue
	}
	var conn *pgx.Conn
	for sleep(ctx, beat) {
		limit, cancel := context.WithTimeout(ctx, lease)
		var err error
		if conn == nil || conn.IsClosed() {
			conn, err = pgx.Connect(limit, database)
		}
		if err == nil {
			_, err = conn.Exec(limit, `SELECT pg_logical_emit_message(true, 'beat', '')`)
		}
		cancel()
		if err == nil {
			p.tell(report{Beat: time.Now()})
		}
	}
}

func (p *puppet) Observe(_ context.Context, e worker.Event) {
	if e.Name == worker.EventEviction || e.Name == worker.EventStaleWriteBlocked {
		p.tell(report{Event: e.Name})
	}
}

func (p *puppet) LedgerCall(ctx context.Context, _, _ string) (context.Context, func(string)) {
	return ctx, func(string) {}
}
