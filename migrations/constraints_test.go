package migrations_test

import (
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestConstraintsRepeatTheInvariants(t *testing.T) {
	t.Parallel()
	const (
		check, unique = "23514", "23505"
		job           = `UPDATE fencepost.jobs SET `
		effect        = `UPDATE fencepost.side_effects SET `
		leased        = `lease_token = 1, lease_owner = 'w', lease_expires_at = now()`
		insertEffect  = `INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state) `
	)
	pool := testdb.New(t)
	testdb.Exec(t, pool, `INSERT INTO fencepost.jobs (kind) VALUES ('task');`+insertEffect+`VALUES (1, 1, 1, 'invoice', 'debit', 'once', 'done')`)
	for _, c := range []struct{ code, sql string }{
		{"", job + `state = 'running', attempt = max_attempts, ` + leased},
		{"", job + `state = 'dead', attempt = max_attempts, finished_at = now()`},
		{check, job + `state = 'paused', finished_at = now()`},
		{check, job + `state = 'running'`},
		{check, job + `state = 'running', lease_owner = 'w', lease_expires_at = now()`},
		{check, job + `lease_token = 1`},
		{check, job + `state = 'completed', finished_at = now(), ` + leased},
		{check, job + `state = 'completed'`},
		{check, job + `finished_at = now()`},
		{check, job + `attempt = max_attempts`},
		{check, job + `attempt = -1`},
		{check, job + `fencing_token = -1`},
		{check, job + `priority = 1001`},
		{check, job + `run_at = 'infinity'`},
		{check, job + `kind = ''`},
		{check, job + `queue = repeat('q', 129)`},
		{check, job + `unique_key = repeat('k', 513)`},
		{"", insertEffect + `VALUES (1, 1, 1, 'invoice', 'credit', 'once', 'done')`},
		{unique, insertEffect + `VALUES (2, 2, 1, 'invoice', 'debit', 'once', 'done')`},
		{check, effect + `key = ''`},
		{check, effect + `scope = ''`},
		{check, effect + `state = 'unknown'`},
		{check, effect + `method = 'twice'`},
		{check, effect + `method = 'external'`},
	} {
		tx, err := pool.Begin(t.Context())
		must(t, err)
		if _, err := tx.Exec(t.Context(), c.sql); store.Code(err) != c.code {
			t.Errorf("%s: got %v, want SQLSTATE %q", c.sql, err, c.code)
		}
		must(t, tx.Rollback(t.Context()))
	}
}
