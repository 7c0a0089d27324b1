package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func (r *rig) watch() (stop func()) {
	stop, err := telemetry.Watch(r.pool, r.to)
	must(r.t, err)
	r.t.Cleanup(stop)
	return stop
}

func TestWatchReportsWhatIsInTheDatabase(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stop := r.watch()
	mail, orphan := r.kind("mail"), r.kind("orphan")
	mail.MaxAttempts = 2
	r.enqueue(t.Context(), mail, "")
	r.enqueue(t.Context(), mail, "", worker.Delay(time.Hour))
	for range 2 {
		r.enqueue(t.Context(), orphan, "", worker.InQueue("lost"), worker.RunAt(time.Now().Add(-time.Hour)))
	}
	must(t, admin.Pause(t.Context(), r.pool, "held", time.Time{}))
	w := r.worker(worker.Config{})
	worker.Handle(w, mail, func(ctx context.Context, _ worker.Job[string]) error {
		_, err := ledger.External(ctx, "send", func(context.Context, ledger.Call) (int, error) { return 0, errors.New("timeout") }, ledger.AtMostOnce())
		return err
	})
	r.start(w)
	testdb.Await(t, r.pool, `SELECT EXISTS (SELECT FROM fencepost.jobs WHERE state = 'dead') AND EXISTS (SELECT FROM fencepost.workers)`)

	r.expect(map[string]float64{
		"fencepost.watch.up{}": 1, "fencepost.workers{}": 1, "fencepost.slots.stuck{}": 0,
		"fencepost.calls.in_doubt{}": 1, "fencepost.jobs.unserved{}": 2,
		"fencepost.queue.depth{queue=default,state=dead}": 1, "fencepost.queue.depth{queue=default,state=scheduled}": 1,
		"fencepost.queue.depth{queue=default,state=due}": 0, "fencepost.queue.depth{queue=lost,state=due}": 2,
		"fencepost.queue.paused{queue=held}": 1, "fencepost.queue.paused{queue=lost}": 0,
	})
	if wait, _ := r.total("fencepost.queue.oldest_wait{queue=lost}"); wait < 3000 || wait > 7200 {
		t.Errorf("the oldest wait is %v s, want about an hour", wait)
	}
	stop()
	if _, series := r.total("fencepost.watch.up"); series != 0 {
		t.Error("the gauges outlast stop")
	}
}

func TestWatchAddsUpTheQueuesPastItsLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.watch()
	items := []worker.Item[string]{{Options: []worker.Option{worker.InQueue("(other)")}}}
	for i := range 150 {
		items = append(items, worker.Item[string]{Options: []worker.Option{worker.InQueue(fmt.Sprint("tenant", i))}})
	}
	_, err := r.kind("k").EnqueueEach(t.Context(), r.pool, items)
	must(t, err)
	if sum, series := r.total("fencepost.queue.depth{"); sum != 151 || series != 4*101 {
		t.Errorf("%v jobs in %d series", sum, series)
	}
}

func TestAFailedReadLeavesTheOtherMetricsFlowing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.watch()
	r.worker(worker.Config{})
	r.expect(map[string]float64{"fencepost.watch.up{}": 1, "fencepost.calls.in_doubt{}": 0})
	testdb.Exec(t, r.pool, `ALTER TABLE fencepost.side_effects RENAME TO gone`)
	r.expect(map[string]float64{"fencepost.watch.up{}": 0, "fencepost.evictions{}": 0})
	if _, series := r.total("fencepost.calls.in_doubt"); series != 0 {
		t.Error("an old figure is still reported")
	}
}
