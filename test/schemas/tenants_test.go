package schemas_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
	"github.com/fencepost-go/fencepost/workflow"
)

const customer = "customer:42"

var digest = worker.Recurring{Name: "digest", Spec: "@yearly"}

// keyed gives the service a key of its own, and a pool that names its schema through worker.UseSchema.
func (s service) keyed(keyByte string) (service, *encryption.Keys) {
	ring, err := encryption.ParseKeyring(strings.Repeat(keyByte, 32))
	harness.Must(s.T, err)
	keys, err := encryption.New(s.T.Context(), ring)
	harness.Must(s.T, err)
	s.Env = harness.On(s.T, s.Pool(func(cfg *pgxpool.Config) {
		keys.Configure(cfg.ConnConfig)
		harness.Must(s.T, worker.UseSchema(cfg, s.schema))
	}))
	return s, keys
}

// tablesWith names the service's tables that hold text.
func (s service) tablesWith(text string) string {
	s.T.Helper()
	return testdb.Value[string](s.T, s.DB, `SELECT coalesce(string_agg(tablename, ' ' ORDER BY tablename COLLATE "C"), '') FROM pg_tables
		WHERE CASE WHEN schemaname = $1 THEN strpos(query_to_xml(format('SELECT t::text FROM %I.%I t', schemaname, tablename), false, false, '')::text, $2) > 0 END`,
		s.schema, text)
}

// drain runs the due jobs of the kind tick.
func (s service) drain(fn func(context.Context, worker.Job[string]) error) {
	w := harness.NewWorker(s.T, s.DB, worker.Config{Logger: s.Logs.Logger()})
	worker.Handle(w, tick, fn)
	harness.Drain(s.T, w)
}

func keep(ctx context.Context, value string) (string, error) {
	return ledger.OnceValue(ctx, "keep", func(context.Context, pgx.Tx) (string, error) { return value, nil }, ledger.Scope("invoice:42"))
}

func TestEachServiceSchedulesEncryptsAndErasesByItself(t *testing.T) {
	t.Parallel()
	ctx, shared := t.Context(), testdb.New(t)
	other, _ := newService(t, shared, "fencepost").keyed("01")
	billing, keys := newService(t, shared, "billing").keyed("02")
	const everywhere = "jobs runtime_schedules side_effects signals waits"

	for s, db := range map[service]worker.DB{other: other.DB, billing: worker.InSchema(worker.SQL(billing.openSQL("postgres")), "billing")} {
		harness.Must(t, worker.SetSchedule(keys.Context(ctx), db, tick, digest, "secret of "+s.schema, worker.Tag(customer)))
		_, err := paid.Send(ctx, s.DB, "invoice:42", "secret payer", workflow.Tag(customer))
		harness.Must(t, err)
	}
	harness.Must(t, worker.PauseSchedule(ctx, other.DB, digest.Name))
	billing.Want("0", `SELECT count(paused_at) FROM billing.runtime_schedules`)
	harness.Must(t, worker.ResumeSchedule(ctx, other.DB, digest.Name))
	for _, s := range []service{other, billing} {
		harness.Must(t, workertest.MakeDue(ctx, s.DB))
		s.drain(func(ctx context.Context, job worker.Job[string]) error {
			kept, keepErr := keep(ctx, job.Args)
			payer, waitErr := paid.Wait(ctx, "settle", "invoice:42", 0)
			return errors.Join(keepErr, waitErr, worker.SetResult(ctx, fmt.Sprint(kept, job.Tags, payer)))
		})
		s.Want("completed", s.own(`SELECT string_agg(state, ' ') FROM $schema.jobs`))
		result, err := worker.Await[string](ctx, s.DB, 1)
		harness.Must(t, err)
		harness.WantEqual(t, "the result", result, "secret of "+s.schema+"["+customer+"]secret payer")
		harness.WantEqual(t, "tables with plain text", s.tablesWith("secret "), "")
		harness.WantEqual(t, "tables with encrypted values", s.tablesWith("$encrypted"), everywhere)
		s.WantNoLog("database_error", "key_missing", "args_not_encrypted", "schedule_failed")
	}

	// The ledger's row can then be found only through the tags that the deleted job gave it.
	billing.Exec(`DELETE FROM billing.jobs`)
	harness.Enqueue(t, billing.DB, tick, "secret", worker.Tag(customer))
	done, err := admin.Erase(ctx, billing.DB, customer)
	harness.Must(t, err)
	harness.WantEqual(t, "the report", fmt.Sprint(done.Complete, done.Cancelled, done.Effects, done.Signals, done.Schedules), "true 1 1 1 [digest]")
	harness.WantEqual(t, "what is left of the service's values", billing.tablesWith("$encrypted"), "")
	harness.WantIs(t, errorOf(keep(ledger.With(ctx, billing.DB), "again")), ledger.ErrErased)

	harness.WantEqual(t, "the other service's values", other.tablesWith("$encrypted"), everywhere)
	kept, err := keep(ledger.With(ctx, other.DB), "again")
	harness.Must(t, err)
	harness.WantEqual(t, "the other service's replay", kept, "secret of fencepost")
	other.Want("0", `SELECT count(*) FROM fencepost.audit_log`)
}

func TestNamingASchemaLosesNoKeys(t *testing.T) {
	t.Parallel()
	ctx, shared := t.Context(), testdb.New(t)
	other, othersKeys := newService(t, shared, "fencepost").keyed("01")
	billing, _ := newService(t, shared, "billing").keyed("02")

	// Like the pool itself, this handle pays no heed to Without.
	own := worker.InSchema(billing.DB, "billing")
	harness.Enqueue(t, own, tick, "secret ")
	harness.Must(t, errorOf(paid.Send(ctx, own, "invoice:42", "secret ")))
	harness.Must(t, worker.SetSchedule(encryption.Without(ctx), own, tick, digest, "secret "))
	harness.WantEqual(t, "tables with plain text", billing.tablesWith("secret "), "")

	foreign := worker.InSchema(billing.DB, "fencepost")
	harness.Must(t, errorOf(tick.Enqueue(ctx, foreign, "under the sender's key")))
	harness.Must(t, errorOf(tick.Enqueue(othersKeys.Context(ctx), foreign, "under the receiver's key")))
	harness.Must(t, errorOf(tick.Enqueue(encryption.Without(ctx), foreign, "plain")))
	other.drain(func(context.Context, worker.Job[string]) error { return nil })
	other.Want("queued:t completed:t completed:f",
		`SELECT string_agg(concat(state, ':', strpos(args::text, '$encrypted') > 0), ' ' ORDER BY id) FROM fencepost.jobs`)
}

// Without the flag, a command would show another service's job, or migrate the default schema.
func TestTheCommandsInErrorsNameTheSchema(t *testing.T) {
	t.Parallel()
	ctx, shared := t.Context(), testdb.Empty(t)
	early := testdb.Connect(t, withParam(shared, "fencepost.schema", "billing"))
	for _, err := range []error{
		errorOf(tick.Enqueue(ctx, early, "")), errorOf(paid.Send(ctx, early, "invoice:42", "")), worker.SetSchedule(ctx, early, tick, digest, ""),
		errorOf(keep(ledger.With(ctx, early), "")), harness.On(t, early).Worker(early, worker.Config{}, harness.Succeed).Drain(ctx),
		admin.Cancel(ctx, early, 1, ""),
	} {
		harness.WantError(t, err, `"fencepost --schema billing migrate up"`)
	}

	s := newService(t, shared, "billing")
	harness.Enqueue(t, s.DB, tick, "")
	var doubt error
	s.drain(func(ctx context.Context, _ worker.Job[string]) error {
		_, doubt = ledger.External(ctx, "mail", func(context.Context, ledger.Call) (int, error) { return 0, errors.New("timeout") }, ledger.AtMostOnce())
		return doubt
	})
	harness.WantError(t, doubt, `"fencepost --schema billing jobs show 1"`)
}
