package main

import (
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const wantTrace = `{"event":"lease_acquired","worker":"A","job_id":1,"token":1}
{"event":"execution_started","worker":"A","job_id":1,"token":1}
{"event":"lease_acquired","worker":"B","job_id":1,"token":2}
{"event":"execution_started","worker":"B","job_id":1,"token":2}
{"event":"stale_write_blocked","worker":"A","job_id":1,"token":1,"stale_token":1,"current_token":2,"reason":"token_mismatch"}
{"event":"worker_exit","worker":"A","job_id":1,"token":1,"reason":"stale"}
{"event":"worker_exit","worker":"B","job_id":1,"token":2,"reason":"success"}
`

func TestEveryRunPrintsTheSameTrace(t *testing.T) {
	t.Parallel()
	for i := range 3 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			var trace strings.Builder
			if err := run(t.Context(), &trace, io.Discard); err != nil {
				t.Error(err)
			}
			if trace.String() != wantTrace {
				t.Errorf("got:\n%swant:\n%s", &trace, wantTrace)
			}
		})
	}
}

func TestAuditWantsOnePayoutByTheSuccessor(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	for _, c := range []struct {
		tokens []int64
		ok     bool
	}{{[]int64{2}, true}, {nil, false}, {[]int64{1}, false}, {[]int64{1, 2}, false}, {[]int64{2, 2}, false}} {
		testdb.Exec(t, pool, "DROP TABLE IF EXISTS payouts; CREATE TABLE payouts (token bigint)")
		testdb.Exec(t, pool, "INSERT INTO payouts SELECT unnest($1::bigint[])", c.tokens)
		if err := audit(t.Context(), pool); (err == nil) != c.ok {
			t.Errorf("tokens %v: audit returned %v", c.tokens, err)
		}
	}
}
