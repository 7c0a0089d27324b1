package store_test

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

type tokens struct{ fencing, lease int64 }

// owner holds job 1, and is making the call ("s", "k").
var owner = tokens{fencing: 3, lease: 7}

func ownedJob(t testing.TB) *pgxpool.Pool {
	pool := testdb.New(t)
	testdb.Exec(t, pool, `
		INSERT INTO fencepost.jobs (id, kind, state, attempt, fencing_token, lease_token, lease_owner, lease_expires_at)
		VALUES (1, 'mine', 'running', 1, 3, 7, 'test', now() + interval '1 hour');
		INSERT INTO fencepost.side_effects (job_id, fencing_token, lease_token, attempt, scope, key, method, state, idempotency_key, tries)
		VALUES (1, 3, 7, 1, 's', 'k', 'external', 'calling', 'fp-1', 1)`)
	return pool
}

// A statement is tried on job 1 in the name of some tokens, and reports whether it took them for the owner's.
type statement func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error)

// accepts runs s in a transaction that is rolled back.
func (s statement) accepts(t *testing.T, pool *pgxpool.Pool, as tokens) bool {
	t.Helper()
	tx, err := pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer tx.Rollback(t.Context())
	testdb.Exec(t, tx, `SET LOCAL lock_timeout = '50ms'`)
	accepted, err := s(t.Context(), tx, as)
	if code := store.Code(err); code == store.CodeFenced || code == store.CodeLockTimeout {
		return false
	} else if err != nil {
		t.Fatal(err)
	}
	return accepted
}

func one[T any](rows []T, err error) (bool, error) { return len(rows) == 1, err }

// asWriter makes the call's row name the tokens, and then asks whether its writer is still at work.
func asWriter(inProgress func(context.Context, pgx.Tx) (bool, error)) statement {
	return func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		if _, err := tx.Exec(ctx, `UPDATE fencepost.side_effects SET lease_token = $1`, as.lease); err != nil {
			return false, err
		}
		return inProgress(ctx, tx)
	}
}

var byBothTokens = map[string]statement{
	"Complete": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		return one(store.New(tx).Complete(ctx, store.CompleteParams{Ids: []int64{1}, FencingTokens: []int64{as.fencing}, LeaseTokens: []int64{as.lease}}))
	},
	"Fail": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		return one(store.New(tx).Fail(ctx, store.FailParams{
			Ids: []int64{1}, FencingTokens: []int64{as.fencing}, LeaseTokens: []int64{as.lease},
			States: []string{"dead"}, Refunds: []bool{false}, DelaysUs: []int64{0}, Events: []string{"error"}, Messages: []string{"no"},
		}))
	},
	"Renew": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		return one(store.New(tx).Renew(ctx, store.RenewParams{
			LeaseUs: time.Hour.Microseconds(), Ids: []int64{1}, FencingTokens: []int64{as.fencing}, LeaseTokens: []int64{as.lease},
		}))
	},
	"HoldRate": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		row, err := store.New(tx).HoldRate(ctx, store.HoldRateParams{JobID: 1, FencingToken: as.fencing, LeaseToken: as.lease})
		return row.Owned, err
	},
	"OpenEffect": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		opened, err := store.New(tx).OpenEffect(ctx, store.OpenEffectParams{
			JobID: 1, FencingToken: as.fencing, LeaseToken: as.lease, Scope: "s", Key: "new", Method: "once",
		})
		return len(opened) == 1, err
	},
	"ParkOnCall": func(ctx context.Context, tx pgx.Tx, as tokens) (parked bool, err error) {
		err = store.New(tx).ParkOnCall(ctx, store.ParkOnCallParams{JobID: 1, FencingToken: as.fencing, LeaseToken: as.lease, Scope: "s", Key: "k"})
		if err == nil {
			err = tx.QueryRow(ctx, `SELECT parked_jobs IS NOT NULL FROM fencepost.side_effects`).Scan(&parked)
		}
		return parked, err
	},
	"gate": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		var b pgx.Batch
		b.Queue(`SET LOCAL fencepost.gate = 'sealed'`)
		b.Queue(`UPDATE fencepost.side_effects SET fencing_token = $1, lease_token = $2`, as.fencing, as.lease)
		b.Queue(`SET CONSTRAINTS ALL IMMEDIATE`)
		return true, tx.SendBatch(ctx, &b).Close()
	},
	"CheckOwnership": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		o, err := lease.Claim{JobID: 1, FencingToken: as.fencing, LeaseToken: as.lease}.CheckOwnership(ctx, tx)
		return o.Owner, err
	},
}

var byLeaseToken = map[string]statement{
	"ClaimedJobs": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		return one(store.New(tx).ClaimedJobs(ctx, []int64{as.lease}))
	},
	"ExpireLease": func(ctx context.Context, tx pgx.Tx, as tokens) (expired bool, err error) {
		if err = store.New(tx).ExpireLease(ctx, store.ExpireLeaseParams{ID: 1, LeaseToken: as.lease}); err == nil {
			err = tx.QueryRow(ctx, `SELECT lease_expires_at = '-infinity' FROM fencepost.jobs`).Scan(&expired)
		}
		return expired, err
	},
	"StaleTags": func(ctx context.Context, tx pgx.Tx, as tokens) (bool, error) {
		stale, err := store.New(tx).StaleTags(ctx, []string{fmt.Sprintf("1 fencepost:job:1:%d", as.lease)})
		return len(stale) == 0, err
	},
	"GetEffect": asWriter(func(ctx context.Context, tx pgx.Tx) (bool, error) {
		row, err := store.New(tx).GetEffect(ctx, store.GetEffectParams{Scope: "s", Key: "k"})
		return row.WriterLive, err
	}),
	"InProgress": asWriter(func(ctx context.Context, tx pgx.Tx) (bool, error) {
		effect, err := admin.GetEffect(ctx, tx, "s", "k")
		return effect.InProgress, err
	}),
	"InDoubt": asWriter(func(ctx context.Context, tx pgx.Tx) (bool, error) {
		count, err := admin.CountInDoubt(ctx, tx)
		return count.N == 0, err
	}),
}

func TestEachStatementKnowsTheOwnerByItsTokens(t *testing.T) {
	t.Parallel()
	pool := ownedJob(t)
	statements := maps.Clone(byBothTokens)
	maps.Copy(statements, byLeaseToken)
	for name, s := range statements {
		t.Run(name, func(t *testing.T) {
			if !s.accepts(t, pool, owner) {
				t.Error("the owner was refused")
			}
			if s.accepts(t, pool, tokens{owner.fencing, owner.lease + 1}) {
				t.Error("another lease token was accepted")
			}
			if byBothTokens[name] != nil && s.accepts(t, pool, tokens{owner.fencing - 1, owner.lease}) {
				t.Error("an older fencing token was accepted")
			}
		})
	}
}

func reap(ctx context.Context, tx pgx.Tx, _ tokens) (bool, error) {
	return one(store.New(tx).Reap(ctx, store.ReapParams{Batch: 1}))
}

// checkExcluded wants each statement to succeed, except while another transaction has the job locked.
func checkExcluded(t *testing.T, pool *pgxpool.Pool, lock string, statements map[string]statement) {
	for name, s := range statements {
		t.Run(name, func(t *testing.T) {
			if !s.accepts(t, pool, owner) {
				t.Error("it failed with no lock in its way")
			}
			rival, err := pool.Begin(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer rival.Rollback(t.Context())
			testdb.Exec(t, rival, `SELECT FROM fencepost.jobs `+lock)
			if s.accepts(t, pool, owner) {
				t.Errorf("it went past a lock %s", lock)
			}
		})
	}
}

func TestNoJobLeavesItsOwnerDuringAGatedCommit(t *testing.T) {
	t.Parallel()
	pool := ownedJob(t)
	testdb.Exec(t, pool, `UPDATE fencepost.jobs SET lease_expires_at = now()`)
	checkExcluded(t, pool, "FOR KEY SHARE", map[string]statement{
		"Reap": reap, "Complete": byBothTokens["Complete"], "Fail": byBothTokens["Fail"],
		"ExpireLease": byLeaseToken["ExpireLease"],
		"AdminLockJobs": func(ctx context.Context, tx pgx.Tx, _ tokens) (bool, error) {
			return one(store.New(tx).AdminLockJobs(ctx, []int64{1}))
		},
	})
}

func TestNoOwnerWritesDuringATakeover(t *testing.T) {
	t.Parallel()
	checkExcluded(t, ownedJob(t), "FOR UPDATE", map[string]statement{
		"gate": byBothTokens["gate"], "ParkOnCall": byBothTokens["ParkOnCall"], "HoldRate": byBothTokens["HoldRate"],
	})
}

func TestReapLeavesALiveLease(t *testing.T) {
	t.Parallel()
	if statement(reap).accepts(t, ownedJob(t), owner) {
		t.Error("a job was taken with an hour of its lease left")
	}
}
