package worker_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// tourText would not survive being spliced into SQL, or sent as bytea.
const tourText = `it's "$1" \ é`

var (
	tourCharge = worker.Kind[string]{Name: "charge", Limits: worker.Limits[string]{
		Key: func(customer string) string { return customer }, Ordered: true, KeyRate: worker.Rate{Limit: 1000},
	}}
	tourStep = worker.Kind[string]{Name: "step", Retry: retry.Constant(time.Millisecond)}
)

// tour uses every feature once. Only the test's own checks go through owner.
type tour struct {
	*testing.T
	owner, enqueuer, app *pgxpool.Pool
	// events has what the handlers of tourStep have reached.
	events chan string
}

func takeTour(t *testing.T, owner, enqueuer, app *pgxpool.Pool, cfg worker.Config) {
	t.Helper()
	testdb.Exec(t, owner, "CREATE TABLE charges (customer text); GRANT ALL ON charges TO PUBLIC")
	tr := tour{t, owner, enqueuer, app, make(chan string, 10)}
	logs := testdb.NewLogs(t)
	cfg.Logger, cfg.Lease, cfg.PollInterval = logs.Logger(), 6*time.Second, 50*time.Millisecond
	cfg.Retention = worker.Retention{Completed: 1, Scoped: 1}
	w := harness.NewWorker(t, app, cfg)
	worker.Handle(w, tourCharge, tr.charge)
	worker.Handle(w, tourStep, tr.step)
	worker.Schedule(w, tourCharge, worker.Recurring{Name: "keyed", Spec: "@every 1s"}, "scheduled", worker.Metadata(map[string]string{"k": tourText}))
	worker.Schedule(w, tourStep, worker.Recurring{Name: "yearly", Spec: "@yearly"}, tourText)
	running := harness.Run(t, w)

	tr.enqueue()
	tr.control()
	tr.resolve()
	tr.inspect()
	testdb.Await(t, owner, "SELECT count(*) > 0 FROM charges WHERE customer = 'scheduled'")
	harness.Must(t, admin.RemoveSchedule(t.Context(), app, "keyed"))
	testdb.Await(t, owner, "SELECT NOT EXISTS (SELECT FROM fencepost.jobs) AND NOT EXISTS (SELECT FROM fencepost.side_effects)")
	harness.Must(t, running.Stop())
	harness.Drain(t, w)

	testdb.Want(t, owner, "debounced, from sql, "+tourText+", plain, plain",
		`SELECT string_agg(customer, ', ' ORDER BY customer COLLATE "C") FROM charges WHERE customer <> 'scheduled'`)
	for _, record := range logs.Records() {
		if record.Level >= slog.LevelWarn && strings.Contains(record.String(), "SQLSTATE") {
			t.Error(record)
		}
	}
}

func (t tour) reach(want string) {
	t.Helper()
	if got := testdb.Receive(t, t.events); got != want {
		t.Fatalf("a handler reached %q, want %q", got, want)
	}
}

func (t tour) charge(ctx context.Context, job worker.Job[string]) error {
	receipt, err := ledger.OnceValue(ctx, tourText, func(ctx context.Context, tx pgx.Tx) (string, error) {
		_, err := tx.Exec(ctx, "INSERT INTO charges VALUES ($1)", job.Args)
		return tourText, err
	})
	if err == nil && receipt != tourText {
		t.Errorf("receipt = %q", receipt)
	}
	if err == nil && job.FencingToken == 1 {
		return errors.Join(worker.HoldKeyRate(ctx, time.Millisecond), worker.Snooze(0))
	}
	return err
}

func (t tour) step(ctx context.Context, job worker.Job[string]) error {
	switch {
	case job.Args == "send":
		result, err := ledger.External(ctx, "send", func(context.Context, ledger.Call) (string, error) {
			return "", errors.New("no reply")
		}, ledger.AtMostOnce(), ledger.Scope(tourText))
		if err != nil {
			return err
		}
		t.events <- result
	case job.Args == "wait" && job.FencingToken == 1:
		t.events <- "waiting"
		<-ctx.Done()
		t.events <- "stopped"
		return ctx.Err()
	default:
		t.events <- job.Args
	}
	return nil
}

func (t tour) enqueue() {
	ctx := t.Context()
	testdb.Await(t, t.owner, "SELECT count(*) = 2 FROM fencepost.schedules")
	harness.Must(t, pgx.BeginFunc(ctx, t.enqueuer, func(tx pgx.Tx) error {
		if _, err := tourCharge.EnqueueMany(ctx, tx, []string{"plain", "plain"}, worker.Priority(1), worker.RunAt(time.Unix(1, 0))); err != nil {
			return err
		}
		_, err := tourCharge.EnqueueEach(ctx, tx, []worker.Item[string]{
			{Args: tourText, Options: []worker.Option{worker.UniqueFor(tourText, time.Millisecond)}},
			{Args: "duplicate", Options: []worker.Option{worker.Unique(tourText)}},
			{Args: "replaced", Options: []worker.Option{worker.Debounce("d"), worker.Delay(time.Hour)}},
			{Args: "debounced", Options: []worker.Option{worker.Debounce("d")}},
		})
		return err
	}))
	testdb.Exec(t, t.enqueuer, `SELECT fencepost.enqueue('charge', '"from sql"', limit_key => 'from sql')`)
	testdb.Exec(t, t.owner, `INSERT INTO fencepost.jobs (kind, args, state, attempt, lease_token, lease_owner, lease_expires_at)
		VALUES ('step', '"abandoned"', 'running', 1, 1, 'crashed', now())`)
	t.reach("abandoned")
}

func (t tour) control() {
	ctx := t.Context()
	harness.Must(t, admin.Pause(ctx, t.app, "side", time.Time{}))
	job := harness.Enqueue(t.T, t.enqueuer, tourStep, "wait", worker.InQueue("side"), worker.Unique("wait"))
	_, err := admin.Resume(ctx, t.app, "side")
	harness.Must(t, err)
	t.reach("waiting")
	harness.Must(t, admin.Cancel(ctx, t.app, job.ID, tourText))
	t.reach("stopped")
	cancelled, err := admin.SelectJobs(ctx, t.app, admin.JobFilter{State: admin.StateCancelled}, 0)
	harness.Must(t, err)
	_, err = admin.RetryJobs(ctx, t.app, cancelled, tourText)
	harness.Must(t, err)
	t.reach("wait")
}

func (t tour) resolve() {
	ctx := t.Context()
	job := harness.Enqueue(t.T, t.enqueuer, tourStep, "send")
	testdb.Await(t, t.owner, "SELECT state = 'dead' FROM fencepost.jobs WHERE id = $1", job.ID)
	detail, err := admin.GetJob(ctx, t.app, job.ID)
	harness.Must(t, err)
	doubts, err := admin.ListInDoubt(ctx, t.app, admin.Paging{})
	harness.Must(t, err)
	if len(doubts.Items) != 1 || len(detail.Effects) != 1 || string(detail.Args) != `"send"` {
		t.Fatalf("in doubt: %+v; the job: %+v", doubts, detail)
	}
	_, err = admin.Resolve(ctx, t.app, tourText, "send", admin.Answer{Outcome: admin.Happened, Result: []byte(`"answered"`)})
	harness.Must(t, err)
	t.reach("answered")
}

func (t tour) inspect() {
	ctx := t.Context()
	stats, statsErr := admin.Stats(ctx, t.app)
	schedules, schedulesErr := admin.ListSchedules(ctx, t.app)
	findings, doctorErr := admin.Doctor(ctx, t.app)
	_, jobsErr := admin.ListJobs(ctx, t.app, admin.JobFilter{}, admin.Paging{})
	_, effectsErr := admin.ListEffects(ctx, t.app, admin.EffectFilter{}, admin.Paging{})
	_, activityErr := admin.Activity(ctx, t.app, time.Hour)
	harness.Must(t, errors.Join(statsErr, schedulesErr, doctorErr, jobsErr, effectsErr, activityErr))
	if len(stats.Workers) != 1 || len(schedules) != 2 {
		t.Errorf("workers: %+v; schedules: %+v", stats.Workers, schedules)
	}
	for _, finding := range findings {
		// The test server runs without fsync, which Doctor rightly dislikes.
		if strings.Contains(finding.Message, "SQLSTATE") {
			t.Errorf("Doctor: %+v", finding)
		}
	}
}

func tourMode(mode pgx.QueryExecMode) func(*pgxpool.Config) {
	return func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode }
}

func TestEveryFeatureInEveryQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			owner := testdb.New(t)
			app := testdb.Connect(t, testdb.URLOf(owner), tourMode(mode))
			takeTour(t, owner, app, app, worker.Config{})
		})
	}
}

func TestEveryFeatureWithOnlyTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/deployment.md")
	harness.Must(t, err)
	owner := testdb.New(t)
	connectAs := func(documented string) *pgxpool.Pool {
		// Roles belong to the whole server, so the name must be this test's own.
		role, password := documented+"_"+strings.ToLower(rand.Text()), rand.Text()
		testdb.Exec(t, owner, "CREATE ROLE "+role+" LOGIN PASSWORD '"+password+"'")
		t.Cleanup(func() { testdb.Exec(t, owner, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
		for _, grant := range regexp.MustCompile(`(?m)^(GRANT .* TO )`+documented+`;`).FindAllSubmatch(page, -1) {
			testdb.Exec(t, owner, string(grant[1])+role)
		}
		return testdb.Connect(t, testdb.URLOf(owner), func(cfg *pgxpool.Config) {
			cfg.ConnConfig.User, cfg.ConnConfig.Password = role, password
		})
	}
	takeTour(t, owner, connectAs("app_enqueuer"), connectAs("app_worker"), worker.Config{})
}
