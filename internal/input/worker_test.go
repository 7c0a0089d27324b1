package input_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestAnyTextSurvivesADatabaseThatIsNotUTF8(t *testing.T) {
	t.Parallel()
	const text = "é€😀\u2028."
	for _, encoding := range []string{"LATIN1", "SQL_ASCII"} {
		e := harness.On(t, encoded(t, encoding))
		harness.Must(t, migrations.Up(t.Context(), e.DB))
		kind := worker.Kind[json.RawMessage]{Name: text, Queue: text}
		args, metadata := json.RawMessage(`"\u00e9€\ud83d\ude00\u2028."`), worker.Metadata(map[string]string{text: text})
		harness.Enqueue(t, e.DB, kind, args, metadata, worker.Unique(text))
		_, err := kind.EnqueueMany(t.Context(), e.DB, []json.RawMessage{args, args}, metadata)
		harness.Must(t, err)

		// One at a time, since the jobs share a call.
		w := harness.NewWorker(t, e.DB, worker.Config{Concurrency: 1})
		worker.Handle(w, kind, func(ctx context.Context, job worker.Job[json.RawMessage]) error {
			result, err := ledger.External(ctx, text, func(context.Context, ledger.Call) (string, error) { return text, nil }, ledger.Scope(text))
			if err != nil || result != text || string(job.Args) != `"`+text+`"` || job.Metadata[text] != text {
				t.Errorf("in %s, the job has args %q, metadata %q and the result %q, %v", encoding, job.Args, job.Metadata, result, err)
			}
			return retry.Permanent(errors.New(text))
		})
		worker.Schedule(w, kind, worker.Recurring{Name: text, Spec: "@yearly"}, args, metadata)
		harness.Start(t, w)
		e.Await(`SELECT count(*) = 3 FROM fencepost.jobs WHERE state = 'dead' AND history -> -1 ->> 'message' = $1`, text)
		e.Await(`SELECT count(*) = 1 FROM fencepost.schedules, fencepost.kinds`)
	}
}
