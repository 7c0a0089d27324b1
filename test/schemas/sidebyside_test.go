package schemas_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
	"github.com/fencepost-go/fencepost/workflow"
)

// Every service has these same kinds and this signal. The args of a job name the service that enqueued it.
var (
	bill    = worker.Kind[string]{Name: "bill"}
	line    = worker.Kind[string]{Name: "line", Limits: worker.Limits[string]{Concurrency: 1}}
	receipt = worker.Kind[string]{Name: "receipt"}
	tick    = worker.Kind[string]{Name: "tick"}
	paid    = workflow.Signal[string]{Name: "paid"}
)

// The application's own SQL and data say "fencepost.", and must stay as they are.
const insertEntry = `INSERT INTO entries (service, what) VALUES ($1, 'fencepost.' || $2)`

// provider is one account, shared by all services, that replays by idempotency key.
type provider struct{ replies sync.Map }

func (p *provider) charge(service string) func(context.Context, ledger.Call) (string, error) {
	return func(_ context.Context, call ledger.Call) (string, error) {
		reply, _ := p.replies.LoadOrStore(call.IdempotencyKey, service)
		return reply.(string), nil
	}
}

func (s service) enter(what string) func(context.Context, pgx.Tx) error {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, insertEntry, s.schema, what)
		return err
	}
}

// worker returns the service's worker, whose jobs use most of the library.
func (s service) worker(account *provider, cfg worker.Config) *worker.Worker {
	cfg.Logger, cfg.PollInterval = s.Logs.Logger(), 50*time.Millisecond
	w := harness.NewWorker(s.T, s.Pool(), cfg)
	invoice := ledger.Scope("invoice:42")
	drivers := map[string]*sql.DB{"pgx": s.openSQL("pgx"), "postgres": s.openSQL("postgres")}
	worker.Handle(w, bill, func(ctx context.Context, job worker.Job[string]) error {
		charged, err := ledger.External(ctx, "charge", account.charge(s.schema), invoice)
		if err != nil {
			return err
		}
		if err := ledger.Once(ctx, "credit", s.enter("credit"), invoice); err != nil {
			return err
		}
		for driver, db := range drivers {
			if _, err := ledger.OnceValueSQL(ctx, db, driver, func(ctx context.Context, tx *sql.Tx) (worker.Enqueued, error) {
				return receipt.Enqueue(ctx, worker.SQL(tx), s.schema)
			}, invoice); err != nil {
				return err
			}
		}
		if err := workflow.Undo(ctx, "refund", receipt, s.schema); err != nil {
			return err
		}
		group, err := workflow.Spawn(ctx, "lines", line, []string{s.schema, s.schema})
		if err != nil {
			return err
		}
		lines, err := group.Wait(ctx)
		if err != nil {
			return err
		}
		payer, err := paid.Wait(ctx, "settle", "invoice:42", 0)
		if err != nil {
			return err
		}
		return worker.SetResult(ctx, fmt.Sprint(job.Args, " ", charged, " ", payer, " ", lines.Completed))
	})
	for _, kind := range []worker.Kind[string]{line, receipt, tick} {
		worker.Handle(w, kind, func(ctx context.Context, job worker.Job[string]) error {
			return ledger.Once(ctx, "enter", s.enter(kind.Name+" of "+job.Args))
		})
	}
	worker.Schedule(w, tick, worker.Recurring{Spec: "0 0 29 2 *", RunOnStart: true}, s.schema)
	return w
}

// refund sends the same request, with the same key, to the service's endpoint.
func (s service) refund() string {
	wrap, err := idempotency.New(s.DB, idempotency.Config{Caller: func(*http.Request) string { return "alice" }})
	harness.Must(s.T, err)
	reply, request := httptest.NewRecorder(), httptest.NewRequestWithContext(s.T.Context(), http.MethodPost, "/refunds", nil)
	request.Header.Set("Idempotency-Key", "one")
	wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		harness.Must(s.T, ledger.Once(r.Context(), "refund", s.enter("refund")))
		_, _ = io.WriteString(w, s.schema)
	})).ServeHTTP(reply, request)
	return reply.Body.String()
}

func TestServicesWithTheSameKindsScopesAndSchedulesDoNotTouchEachOther(t *testing.T) {
	t.Parallel()
	for name, schemas := range map[string][]string{
		"beside the default schema":  {"fencepost", "billing"},
		"without the default schema": {"order", longName},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, shared, account := t.Context(), testdb.Empty(t), new(provider)
			testdb.Exec(t, shared, `CREATE TABLE entries (service text, what text)`)
			var services []service
			for _, schema := range schemas {
				s := newService(t, shared, schema)
				tx := s.Begin()
				harness.WantEqual(t, "the first job", harness.Enqueue(t, tx, bill, schema, worker.Unique("invoice:42")), worker.Enqueued{ID: 1})
				harness.Must(t, tx.Commit(ctx))
				workertest.AssertEnqueued(t, s.DB, bill, schema)
				services = append(services, s)
			}
			for _, s := range services {
				harness.Run(t, s.worker(account, worker.Config{}))
			}
			for _, s := range services {
				sent, err := paid.Send(ctx, worker.InSchema(worker.SQL(s.openSQL("postgres")), s.schema), "invoice:42", s.schema)
				harness.Must(t, err)
				harness.WantEqual(t, "the signal", sent, workflow.Sent{})
				for range 2 {
					harness.Must(t, ledger.Once(ledger.With(ctx, s.DB), "webhook", s.enter("webhook"), ledger.Scope("event:1")))
					harness.WantEqual(t, "the response", s.refund(), s.schema)
				}
			}
			for _, s := range services {
				limit, cancel := context.WithTimeout(ctx, time.Minute)
				result, err := worker.Await[string](limit, s.DB, 1)
				cancel()
				harness.Must(t, err)
				harness.WantEqual(t, "the result", result, strings.Repeat(s.schema+" ", 3)+"2")
				s.Await(s.own(`SELECT count(*) = 6 FROM $schema.jobs WHERE state = 'completed'`))
			}
			for _, s := range services {
				s.Want(strings.ReplaceAll("credit,line of S,line of S,receipt of S,receipt of S,refund,tick of S,webhook", "S", s.schema),
					`SELECT string_agg(substr(what, 11), ',' ORDER BY what COLLATE "C") FROM entries WHERE service = $1 AND what LIKE 'fencepost.%'`, s.schema)
				s.WantNoLog("database_error", "transaction_evicted")
				s.wantOwnOperations()
			}
			testdb.Want(t, shared, fmt.Sprint(schemas[0] == "fencepost"), `SELECT (to_regnamespace('fencepost') IS NOT NULL)::text`)
		})
	}
}

// wantOwnOperations checks what an operator sees of the service.
func (s service) wantOwnOperations() {
	t, ctx := s.T, s.T.Context()
	effect, err := admin.GetEffect(ctx, s.Begin(), "invoice:42", "charge")
	harness.Must(t, err)
	harness.WantEqual(t, "the stored charge", string(effect.Result), `"`+s.schema+`"`)
	stats, err := admin.Stats(ctx, s.DB)
	harness.Must(t, err)
	harness.WantEqual(t, "live workers", len(stats.Workers), 1)
	findings, err := admin.Doctor(ctx, s.DB)
	harness.Must(t, err)
	for _, f := range findings {
		if f.Severity != admin.SeverityOK && f.Check != "snapshots" && f.Check != "bloat" { // those depend on the server
			t.Errorf("doctor: %+v", f)
		}
	}
	pages, err := dashboard.New(s.DB, dashboard.Config{Authorize: dashboard.AlreadyAuthorized()})
	harness.Must(t, err)
	page := httptest.NewRecorder()
	pages.ServeHTTP(page, httptest.NewRequestWithContext(ctx, http.MethodGet, "/jobs/1", nil))
	harness.WantEqual(t, "the job's page", page.Code, http.StatusOK)
	harness.WantEqual(t, "the page names the schema", strings.Contains(page.Body.String(), "Fencepost · "+s.schema), s.schema != "fencepost")
}

func TestAShortRetentionPrunesOnlyItsOwnSchema(t *testing.T) {
	t.Parallel()
	shared := testdb.New(t)
	keeper, pruner := newService(t, shared, "fencepost"), newService(t, shared, "billing")
	for _, s := range []service{keeper, pruner} {
		harness.Must(t, ledger.Once(ledger.With(t.Context(), s.DB), "credit", func(context.Context, pgx.Tx) error { return nil }, ledger.Scope("invoice:42")))
		s.Exec(s.own(`UPDATE $schema.side_effects SET created_at = created_at - interval '1 day'`))
	}
	pruner.Start(worker.Config{Retention: worker.Retention{Scoped: time.Millisecond}}, harness.Succeed)
	pruner.Await(`SELECT count(*) = 0 FROM billing.side_effects`)
	keeper.Want("1", `SELECT count(*) FROM fencepost.side_effects`)
}

// Each service has jobs 1 and 2, so a reaper that saw the other's tags would find their leases stale.
func TestEvictionAndTheGateStayInTheirSchema(t *testing.T) {
	t.Parallel()
	shared := testdb.New(t)
	harness.On(t, shared).CreateCharges()
	services := []service{newService(t, shared, "fencepost"), newService(t, shared, "billing"), newService(t, shared, longName)}
	var healthy []func() <-chan error
	for _, s := range services {
		s.Enqueue()
		s.Start(worker.Config{}, s.Steered)
		healthy = append(healthy, s.NextAttempt().HoldCharge())
	}
	for _, s := range services {
		id := s.Enqueue(worker.MaxAttempts(1))
		stale := s.NextAttempt().HoldCharge()
		s.Exec(s.own(`UPDATE $schema.jobs SET lease_expires_at = now() - interval '1 second' WHERE id = $1`), id)
		s.Logs.Await(t, "transaction_evicted")
		harness.WantIs(t, testdb.Receive(t, stale()), ledger.ErrLeaseLost)
	}
	for _, commit := range healthy {
		harness.Must(t, testdb.Receive(t, commit()))
	}
	testdb.Want(t, shared, "3", `SELECT count(*) FROM charges`)
}

func TestNotificationsAndLocksStayInTheirSchema(t *testing.T) {
	t.Parallel()
	ctx, shared := t.Context(), testdb.New(t)
	other, billing := newService(t, shared, "fencepost"), newService(t, shared, "billing")
	listener, err := pgx.Connect(ctx, other.URL)
	harness.Must(t, err)
	defer func() { _ = listener.Close(ctx) }()
	testdb.Exec(t, listener, `LISTEN fencepost; LISTEN billing; LISTEN "fencepost.billing"`)

	// One transaction enqueues the same kind for both, and holds the locks with which they are announced.
	tx := other.Begin()
	harness.Enqueue(t, worker.InSchema(tx, "billing"), tick, "")
	harness.Enqueue(t, tx, tick, "")
	testdb.Exec(t, tx, `SET CONSTRAINTS ALL IMMEDIATE`)
	testdb.Want(t, tx, "2", `SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()`)
	harness.Must(t, tx.Commit(ctx))
	for _, channel := range []string{"fencepost.billing", "fencepost"} {
		n, err := listener.WaitForNotification(ctx)
		harness.Must(t, err)
		harness.WantEqual(t, "the channel", n.Channel, channel)
	}

	// The second job can only be found through a notification.
	billing.Start(harness.OneSlotNoPoll, harness.Succeed)
	for range 2 {
		billing.Await(`SELECT state = 'completed' FROM billing.jobs WHERE id = $1`, billing.Enqueue())
	}
}

func TestASweepRunsInItsOwnSchema(t *testing.T) {
	t.Parallel()
	s := newService(t, testdb.Empty(t), "billing")
	s.CreateCharges()
	trials, err := workertest.Sweep(t.Context(), func(context.Context) (workertest.Scenario, error) {
		id := s.Enqueue()
		return workertest.Scenario{Pool: s.DB, Worker: s.Worker(s.DB, worker.Config{}, harness.Charge), JobID: id,
			Check: func(context.Context, []workertest.Outcome) error {
				s.Want("1", `SELECT count(*) FROM charges WHERE job_id = $1`, id)
				return nil
			}}, nil
	})
	harness.Must(t, err)
	harness.WantEqual(t, "faults were tried", len(trials) > 2, true)
}
