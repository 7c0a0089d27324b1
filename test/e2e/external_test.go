package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

// P8: external calls are at-least-once. Each gets a stable idempotency key, and
// an unknown outcome is recorded as unknown.
//
// A story lists the calls that the provider got, as the fencing token with "?"
// for InDoubt, then the state of the job and of the ledger row.
func TestP8ExternalCallsKeepTheirKeyAndRecordDoubt(t *testing.T) {
	t.Parallel()
	// Around the call, the policy makes no difference.
	everyPolicy := map[string]string{
		"crash before External":                         "2 completed done",
		"takeover before External":                      "2 completed done",
		"crash after External":                          "1 completed done",
		"takeover after External":                       "1 completed done",
		"crash after the handler, before completion":    "1 completed done",
		"takeover after the handler, before completion": "1 completed done",
	}
	resends := map[string]string{
		"crash inside External, before the call":    "2? completed done",
		"takeover inside External, before the call": "2? 1 completed done",
		"crash inside External, after the call":     "1 2? completed done",
		"takeover inside External, after the call":  "1 2? completed done",
	}
	parks := map[string]string{
		"crash inside External, before the call":    "dead unknown",
		"takeover inside External, before the call": "1 dead unknown",
		"crash inside External, after the call":     "1 dead unknown",
		"takeover inside External, after the call":  "1 dead unknown",
	}
	for _, c := range []struct {
		name   string
		policy ledger.ExternalOption
		want   map[string]string
	}{
		{"default", nil, resends},
		{"ResendWithin, in time", ledger.ResendWithin(time.Hour), resends},
		{"ResendWithin, too late", ledger.ResendWithin(time.Nanosecond), parks},
		{"AtMostOnce", ledger.AtMostOnce(), parks},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			want := maps.Clone(everyPolicy)
			maps.Copy(want, c.want)
			got := p8Stories(t, c.policy)
			for _, stories := range []map[string]string{want, got} {
				for fault := range stories {
					if got[fault] != want[fault] {
						t.Errorf("%s: got %q, want %q", fault, got[fault], want[fault])
					}
				}
			}
		})
	}
}

// p8Stories sweeps a job that makes one call, and returns the story of each fault.
func p8Stories(t *testing.T, policy ledger.ExternalOption) map[string]string {
	t.Helper()
	pool, kind := testdb.New(t), worker.Kind[int]{Name: "send"}
	w := harness.NewWorker(t, pool, worker.Config{})
	var calls []ledger.Call
	worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[int]) error {
		_, err := ledger.External(ctx, "send", func(_ context.Context, call ledger.Call) (string, error) {
			calls = append(calls, call)
			return "sent", nil
		}, policy)
		return err
	})

	var stories []string
	check := func(_ context.Context, jobs []workertest.Outcome) error {
		const row = " FROM fencepost.side_effects WHERE job_id = $1"
		job := jobs[0]
		var story []string
		for _, call := range calls {
			if key := testdb.Value[string](t, pool, "SELECT idempotency_key"+row, job.JobID); call.IdempotencyKey != key {
				return fmt.Errorf("a call had key %s, and the ledger has %s", call.IdempotencyKey, key)
			}
			story = append(story, fmt.Sprint(call.FencingToken, map[bool]string{true: "?"}[call.InDoubt]))
		}
		if job.State == "dead" && !errors.Is(job.Err, ledger.ErrInDoubt) {
			return fmt.Errorf("the job died of something else: %w", job.Err)
		}
		story = append(story, job.State, testdb.Value[string](t, pool, "SELECT state"+row, job.JobID))
		stories = append(stories, strings.Join(story, " "))
		return nil
	}
	trials, err := workertest.Sweep(t.Context(), func(ctx context.Context) (workertest.Scenario, error) {
		calls = nil
		job, err := kind.Enqueue(ctx, pool, 0)
		return workertest.Scenario{Pool: pool, Worker: w, JobID: job.ID, Check: check}, err
	})
	harness.Must(t, err)
	byFault := map[string]string{}
	for i, trial := range trials {
		byFault[fmt.Sprint(trial.Fault, " ", trial.Boundary.Point)] = stories[i+1] // the first run had no fault
	}
	return byFault
}
