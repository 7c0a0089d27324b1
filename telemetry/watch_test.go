package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func (e *telemetryEnv) watch() (stop func()) {
	stop, err := telemetry.Watch(e.DB, e.to)
	harness.Must(e.T, err)
	e.T.Cleanup(stop)
	return stop
}

func TestWatchReportsWhatIsInTheDatabase(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	stop := e.watch()
	mail, unserved := e.kind("mail"), e.kind("unserved")
	mail.MaxAttempts = 2
	e.enqueue(t.Context(), mail, "")
	e.enqueue(t.Context(), mail, "", worker.Delay(time.Hour))
	for range 2 {
		e.enqueue(t.Context(), unserved, "", worker.InQueue("lost"), worker.RunAt(time.Now().Add(-time.Hour)))
	}
	harness.Must(t, admin.Pause(t.Context(), e.DB, "held", time.Time{}))
	w := e.worker(worker.Config{})
	worker.Handle(w, mail, func(ctx context.Context, _ worker.Job[string]) error {
		_, err := ledger.External(ctx, "send", func(context.Context, ledger.Call) (int, error) { return 0, errors.New("timeout") }, ledger.AtMostOnce())
		return err
	})
	harness.Run(t, w)
	e.Await(`SELECT EXISTS (SELECT FROM fencepost.jobs WHERE state = 'dead') AND EXISTS (SELECT FROM fencepost.workers)`)

	e.wantSeries(map[string]float64{
		"fencepost.watch.up{}": 1, "fencepost.workers{}": 1, "fencepost.slots.stuck{}": 0,
		"fencepost.calls.in_doubt{}": 1, "fencepost.jobs.unserved{}": 2,
		"fencepost.queue.depth{queue=default,state=dead}": 1, "fencepost.queue.depth{queue=default,state=scheduled}": 1,
		"fencepost.queue.depth{queue=default,state=due}": 0, "fencepost.queue.depth{queue=lost,state=due}": 2,
		"fencepost.queue.paused{queue=held}": 1, "fencepost.queue.paused{queue=lost}": 0,
	})
	if wait, _ := e.total("fencepost.queue.oldest_wait{queue=lost}"); wait < 3000 || wait > 7200 {
		t.Errorf("the oldest wait is %v s, want about an hour", wait)
	}
	stop()
	if _, series := e.total("fencepost.watch.up"); series != 0 {
		t.Error("the gauges outlast stop")
	}
}

func TestWatchAddsUpTheQueuesPastItsLimit(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	e.watch()
	items := []worker.Item[string]{{Options: []worker.Option{worker.InQueue("(other)")}}}
	for i := range 150 {
		items = append(items, worker.Item[string]{Options: []worker.Option{worker.InQueue(fmt.Sprint("tenant", i))}})
	}
	_, err := e.kind("k").EnqueueEach(t.Context(), e.DB, items)
	harness.Must(t, err)
	if sum, series := e.total("fencepost.queue.depth{"); sum != 151 || series != 5*101 {
		t.Errorf("%v jobs in %d series", sum, series)
	}
}

func TestAFailedReadLeavesTheOtherMetricsFlowing(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	e.watch()
	e.worker(worker.Config{})
	e.wantSeries(map[string]float64{"fencepost.watch.up{}": 1, "fencepost.calls.in_doubt{}": 0})
	e.Exec(`ALTER TABLE fencepost.side_effects RENAME TO gone`)
	e.wantSeries(map[string]float64{"fencepost.watch.up{}": 0, "fencepost.evictions{}": 0})
	if _, series := e.total("fencepost.calls.in_doubt"); series != 0 {
		t.Error("an old figure is still reported")
	}
}
