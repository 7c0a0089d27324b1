package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/display"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Severity says how much a finding matters.
type Severity string

const (
	// SeverityOK means that the check found nothing wrong.
	SeverityOK Severity = "ok"
	// SeverityWarning means that something needs attention, or could not be checked.
	SeverityWarning Severity = "warning"
	// SeverityError means that jobs are not being run, or not safely.
	SeverityError Severity = "error"
)

// Finding is one result of [Doctor].
type Finding struct {
	// Check is "schema", "grants", "triggers", "citus", "eviction", "snapshots", "bloat", "workers", "unserved", "failing",
	// "in_doubt", "late_reports", "dead", "stuck_slots", "blocked_keys", "schedules", "settings" or "job_checks".
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy,omitempty"`
}

// The points past which Doctor speaks up.
const (
	oldSnapshot     = 10 * time.Minute
	oldTransactions = 1_000_000
	manyDeadRows    = 100_000
	// mostFindings is how many findings one check lists before it sums up the rest.
	mostFindings = 10
)

type check struct {
	name, healthy string
	needsSchema   bool
	run           func(context.Context, DB) ([]Finding, error)
}

var checks = []check{
	{"schema", fmt.Sprintf("the schema is at version %d", store.Version), false, checkSchema},
	{"grants", "this role has the grants that a worker needs", true, checkGrants},
	{"triggers", "the schema's triggers fire", true, checkTriggers},
	{"citus", "no table is distributed, or commits span the shards and the coordinator", true, checkCitus},
	{"eviction", "this role can end the backends of frozen workers", false, checkEviction},
	{"snapshots", "nothing holds an old snapshot", false, checkSnapshots},
	{"bloat", "vacuum is keeping up", true, checkBloat},
	{"workers", "a worker is live, or none has run yet", true, checkWorkers},
	{"unserved", "every kind with due jobs has a live worker", true, checkUnserved},
	{"failing", "no kind keeps failing", true, checkFailing},
	{"encryption", "no program is known to lack the encryption keys", true, checkEncryption},
	{"in_doubt", "no call is in doubt", true, checkInDoubt},
	{"late_reports", "no call may have happened twice", true, checkLateReports},
	{"dead", "no job is dead", true, checkDead},
	{"stuck_slots", "no handler is stuck", true, checkStuck},
	{"blocked_keys", "no dead job blocks an ordered key", true, checkBlocked},
	{"settings", "live workers agree on retention and namespace", true, checkSettings},
	{"schedules", "no schedule is overdue", true, checkSchedules},
	{"job_checks", "no workflow's wake-up or ending is overdue", true, checkJobChecks},
}

// Doctor looks for trouble, and returns at least one finding for each check.
// Connect as the workers' role, since that is whose rights it checks. If the
// schema is missing or old, it says so and leaves out the checks that need it.
// It returns an error only if it cannot talk to the database.
func Doctor(ctx context.Context, db DB) ([]Finding, error) {
	var all []Finding
	for _, c := range checks {
		if c.needsSchema && all[0].Severity == SeverityError {
			continue
		}
		found, err := c.run(ctx, db)
		switch {
		case store.Code(err) == store.CodeNoPrivilege || store.SchemaMissing(err):
			found = []Finding{warning("Fix what the schema and grants checks report, and look again.", "could not check: %v", err)}
		case err != nil:
			return nil, err
		case len(found) == 0:
			found = []Finding{{Severity: SeverityOK, Message: c.healthy}}
		case len(found) > mostFindings:
			rest := found[mostFindings]
			rest.Message, rest.Remedy = fmt.Sprintf("and %d more", len(found)-mostFindings), "Fix those above, and look again."
			found = append(found[:mostFindings], rest)
		}
		for _, f := range found {
			f.Check, f.Remedy = c.name, store.SchemaOf(db).Hint(f.Remedy)
			all = append(all, f)
		}
	}
	return all, nil
}

func warning(remedy, format string, args ...any) Finding {
	return Finding{Severity: SeverityWarning, Message: fmt.Sprintf(format, args...), Remedy: remedy}
}

func failure(remedy, format string, args ...any) Finding {
	return Finding{Severity: SeverityError, Message: fmt.Sprintf(format, args...), Remedy: remedy}
}

// table returns the name of one of the schema's tables, as SQL needs it.
func table(db DB, name string) string { return store.SchemaOf(db).SQL("fencepost.") + name }

func checkSchema(ctx context.Context, db DB) ([]Finding, error) {
	const migrate = `Run "fencepost migrate up", or call migrations.Up.`
	version, err := read(ctx, db, func(q *store.Queries) (int32, error) { return q.SchemaVersion(ctx) })
	switch {
	case store.SchemaMissing(err):
		return []Finding{failure(migrate, "this database has no %s schema", store.SchemaOf(db).Name())}, nil
	case err != nil:
		return nil, err
	case version < store.Version:
		return []Finding{failure(migrate, "the schema is at version %d, and this release needs %d", version, store.Version)}, nil
	case version > store.Version:
		return []Finding{warning("Upgrade this program.", "the schema is at version %d, newer than this release's %d", version, store.Version)}, nil
	}
	return nil, nil
}

func checkEviction(ctx context.Context, db DB) ([]Finding, error) {
	const cost = "so a frozen worker's locks last until its job's timeout"
	return read(ctx, db, func(q *store.Queries) ([]Finding, error) {
		me, err := q.AdminRole(ctx)
		if err != nil {
			return nil, err
		}
		if !me.MayTerminate {
			return []Finding{warning("GRANT EXECUTE ON FUNCTION pg_terminate_backend(integer, bigint) TO "+me.Role+";",
				"role %s may not call pg_terminate_backend, %s", me.Role, cost)}, nil
		}
		others, err := q.AdminUnevictable(ctx)
		return collect(others, func(role string) Finding {
			return warning("Run all workers as one role, or as roles that are not superusers with: GRANT pg_signal_backend TO "+me.Role+";",
				"role %s may not end the backends of role %s, %s", me.Role, role, cost)
		}), err
	})
}

func checkSnapshots(ctx context.Context, db DB) ([]Finding, error) {
	holders, err := read(ctx, db, func(q *store.Queries) ([]store.AdminHorizonHoldersRow, error) { return q.AdminHorizonHolders(ctx) })
	return snapshotFindings(holders), err
}

func snapshotFindings(holders []store.AdminHorizonHoldersRow) (found []Finding) {
	for _, h := range holders {
		age := time.Duration(h.Seconds) * time.Second
		if age < oldSnapshot && h.Transactions < oldTransactions {
			continue
		}
		what, remedy := "backend", "End its transaction, or: SELECT pg_terminate_backend(%s);"
		switch h.Holder {
		case "slot":
			what, remedy = "replication slot", "Let its replica catch up or, if that is gone: SELECT pg_drop_replication_slot(%s);"
		case "prepared":
			what, remedy = "prepared transaction", "Have its coordinator finish it, or: ROLLBACK PREPARED %s;"
		}
		span := fmt.Sprintf("%d transactions", h.Transactions)
		if age > 0 {
			span = fmt.Sprintf("%s and %s", age, span)
		}
		found = append(found, warning(fmt.Sprintf(remedy, h.Name), "%s %s has kept vacuum from removing dead rows for %s", what, h.Name, span))
	}
	return found
}

func checkBloat(ctx context.Context, db DB) (found []Finding, err error) {
	tables, err := read(ctx, db, func(q *store.Queries) ([]store.AdminTableHealthRow, error) { return q.AdminTableHealth(ctx) })
	for _, t := range tables {
		if t.Name == "jobs" && !t.Autovacuum {
			found = append(found, warning("Set autovacuum = on for the server, and: ALTER TABLE "+table(db, "jobs")+" RESET (autovacuum_enabled);",
				"autovacuum is off for %s", table(db, "jobs")))
		}
		if t.Dead >= manyDeadRows && t.Dead > t.Live/5 {
			found = append(found, warning("End any old snapshot, then: VACUUM (ANALYZE) "+table(db, t.Name)+";",
				"%s has about %d dead rows to %d live ones", table(db, t.Name), t.Dead, t.Live))
		}
	}
	return found, err
}

func checkUnserved(ctx context.Context, db DB) ([]Finding, error) {
	stats, err := Stats(ctx, db)
	return collect(stats.Unserved, func(u Unserved) Finding {
		return failure(`Start a worker that handles this kind and queue, or cancel the jobs with "fencepost jobs cancel".`,
			"no live worker handles kind %q in queue %q: %s due, the oldest for %s", u.Kind, u.Queue, u.Due, u.OldestWait.Round(time.Second))
	}), err
}

func checkInDoubt(ctx context.Context, db DB) ([]Finding, error) {
	all, outside, err := countInDoubt(ctx, db)
	if all.N == 0 {
		return nil, err
	}
	const answer = `Find them with "fencepost effects list --in-doubt", ask the provider, and answer with "fencepost effects resolve".`
	if outside.N == 0 {
		return []Finding{warning(answer, "calls in doubt: %s", all)}, nil
	}
	return []Finding{warning(answer+" No worker resumes a call made outside a job, so then have its request or message sent again.",
		"calls in doubt: %s; made outside a job: %s", all, outside)}, nil
}

func checkDead(ctx context.Context, db DB) ([]Finding, error) {
	latest, err := ListJobs(ctx, db, JobFilter{State: StateDead}, Paging{Limit: 1})
	return collect(latest.Items, func(j Job) Finding {
		return warning(`See their errors with "fencepost jobs failures", fix the cause, and retry or cancel them.`,
			"there are dead jobs; the latest is job %d, of kind %q: %s", j.ID, j.Kind, cmp.Or(display.Web.Error(j.LastError), "no error was stored"))
	}), err
}

func checkStuck(ctx context.Context, db DB) ([]Finding, error) {
	fleet, err := read(ctx, db, func(q *store.Queries) ([]Worker, error) { return workers(ctx, q) })
	return collect(slices.DeleteFunc(fleet, func(w Worker) bool { return w.Stuck == 0 }), func(w Worker) Finding {
		return warning("Restart the process, and make its handlers return when their context ends.",
			"worker %q (pid %d on %q) has lost %d of %d slots to handlers that ignore cancellation", w.ID, w.PID, w.Host, w.Stuck, w.Concurrency)
	}), err
}

func checkBlocked(ctx context.Context, db DB) ([]Finding, error) {
	heads, err := read(ctx, db, func(q *store.Queries) ([]store.AdminBlockedKeysRow, error) { return q.AdminBlockedKeys(ctx, budget) })
	if err != nil {
		return nil, err
	}
	paused, err := checkPausedOrders(ctx, db)
	return append(collect(heads, func(h store.AdminBlockedKeysRow) Finding {
		return failure(fmt.Sprintf(`Run "fencepost jobs retry %d", or "fencepost jobs cancel %[1]d" to go on without it.`, h.ID),
			"dead job %d holds up the jobs of kind %q with key %.80q", h.ID, h.Kind, h.LimitKey)
	}), paused...), err
}
