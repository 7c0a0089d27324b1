package enqueue_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/enqueue"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var kind = enqueue.Kind{Name: "k", Queue: "q", MaxAttempts: 3}

func TestEveryQueryStoresAJobTheSame(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	at := time.Date(2040, 1, 2, 3, 4, 5, 6000, time.FixedZone("", 3600))
	for want, job := range map[string]enqueue.Job{
		`q 0 3 00:00:00 null`: {Args: json.RawMessage(`null`)},
		`q 0 3 01:30:00 [[]]`: {Args: json.RawMessage(`[[]]`), Options: enqueue.Options{Delay: 90 * time.Minute}},
		`r -5 9 on time "é" {"a": "\""}`: {
			Args: json.RawMessage(`"é"`), Metadata: map[string]string{"a": `"`},
			Options: enqueue.Options{Queue: "r", Priority: -5, MaxAttempts: 9, RunAt: at},
		},
	} {
		// The job's neighbour in the batch decides which query stores it.
		for _, neighbour := range []enqueue.Options{job.Options, {Priority: 1}, {UniqueKey: "u"}} {
			results, err := enqueue.Insert(t.Context(), e.DB, kind, []enqueue.Job{job, {Args: job.Args, Metadata: job.Metadata, Options: neighbour}}, false)
			harness.Must(t, err)
			e.Want(want, `SELECT concat_ws(' ', queue, priority, max_attempts,
				CASE WHEN run_at = $2 THEN 'on time' ELSE (run_at - created_at)::text END, args, metadata)
				FROM fencepost.jobs WHERE id = $1`, results[0].ID, at)
		}
	}
}

func TestResultsAreInInputOrder(t *testing.T) {
	t.Parallel()
	var jobs []enqueue.Job
	for _, key := range []string{"z", "a", "z", ""} {
		jobs = append(jobs, enqueue.Job{Args: json.RawMessage(`0`), Options: enqueue.Options{UniqueKey: key}})
	}
	got, err := enqueue.Insert(t.Context(), testdb.New(t), kind, jobs, false)
	if want := []enqueue.Result{{ID: 1}, {ID: 2}, {ID: 1, Duplicate: true}, {ID: 4}}; err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v and %v, want %v", got, err, want)
	}
}

func TestABadBatchIsRefusedBeforeAnySQL(t *testing.T) {
	t.Parallel()
	good := enqueue.Job{Args: json.RawMessage(`0`)}
	large := enqueue.Job{Args: fmt.Appendf(nil, "%q", strings.Repeat("x", 1<<20-10))}
	for want, jobs := range map[string][]enqueue.Job{
		"index 1: middleware left args that are not JSON": {good, {Args: json.RawMessage(`0},{"args":1`)}},
		"index 1: metadata holds 8193 bytes":              {good, {Args: good.Args, Metadata: map[string]string{"k": strings.Repeat("x", 8192)}}},
		"at index 32; split it":                           slices.Repeat([]enqueue.Job{large}, 33),
	} {
		_, err := enqueue.Insert(t.Context(), nil, kind, jobs, true)
		harness.WantError(t, err, want)
	}
}

func TestAMissingSchemaIsNamed(t *testing.T) {
	t.Parallel()
	_, err := enqueue.Insert(t.Context(), testdb.Empty(t), kind, []enqueue.Job{{Args: json.RawMessage(`0`)}}, false)
	harness.WantError(t, err, "schema is missing", "migrations.Up")
}
