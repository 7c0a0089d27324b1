package browser_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

var picture = flag.String("picture", "", "write the manual's picture of the overview to this `file`")

// An errand tells its handler how to behave.
type errand struct{ Flaky, Unanswered, Slow bool }

var errandKinds = []worker.Kind[errand]{
	{Name: "charge", Queue: "billing", Retry: retry.Constant(0)},
	{Name: "receipt", Queue: "mail", Retry: retry.Constant(0)},
	{Name: "webhook", Queue: "webhooks", Retry: retry.Constant(0)},
}

func runErrand(ctx context.Context, job worker.Job[errand]) error {
	switch {
	case job.Args.Slow:
		<-ctx.Done()
		return ctx.Err()
	case job.Args.Flaky && job.Attempt == 1:
		return errors.New("503 Service Unavailable")
	case job.Args.Unanswered:
		_, err := ledger.External(ctx, "charge", func(context.Context, ledger.Call) (string, error) {
			return "", errors.New("read: connection reset by peer")
		}, ledger.AtMostOnce())
		return err
	}
	return nil
}

func (b *tab) worker(concurrency int, kinds ...worker.Kind[errand]) *worker.Worker {
	w, err := worker.New(testdb.Connect(b.t, testdb.URLOf(b.pool), testdb.MaxConns(4)), worker.Config{
		Concurrency: concurrency, Lease: 6 * time.Second, ShutdownGrace: time.Millisecond, Logger: slog.New(slog.DiscardHandler),
	})
	b.must(err)
	for _, kind := range kinds {
		worker.Handle(w, kind, runErrand)
	}
	return w
}

func (b *tab) enqueue(kind worker.Kind[errand], n int, next func() errand, opts ...worker.Option) {
	errands := make([]errand, n)
	for i := range errands {
		errands[i] = next()
	}
	_, err := kind.EnqueueMany(b.t.Context(), b.pool, errands, opts...)
	b.must(err)
}

// workMinutes has a worker do each minute's jobs at once, and dates its report back to that minute.
func (b *tab) workMinutes(minutes int) {
	random := rand.New(rand.NewPCG(5, 6))
	b.exec("CREATE TABLE reported (age integer, queue text, completed bigint, failed bigint)")
	for age := range minutes {
		for i, kind := range errandKinds {
			flaky := 0.012
			if i == 2 && age >= 17 && age <= 23 {
				flaky = 0.4 - 0.1*math.Abs(float64(age-20))
			}
			load := []float64{70, 50, 90}[i] * (1 + 0.3*math.Sin(float64(age)/8+float64(i)) + 0.25*random.Float64())
			b.enqueue(kind, int(load), func() errand { return errand{Flaky: random.Float64() < flaky} })
		}
		b.must(b.worker(50, errandKinds...).Drain(b.t.Context()))
		b.exec(`WITH moved AS (DELETE FROM fencepost.activity RETURNING *)
			INSERT INTO reported SELECT $1, queue, completed, failed FROM moved`, age)
	}
}

// The overview is checked against what real workers did.
func TestOverviewOfRealWorkers(t *testing.T) {
	t.Parallel()
	b := openTab(t, chromium(t))
	if *picture == "" {
		b.workMinutes(2)
	} else {
		b.workMinutes(60)
	}
	b.enqueue(errandKinds[0], 1, func() errand { return errand{Unanswered: true} })
	b.must(b.worker(1, errandKinds...).Drain(t.Context()))
	for i, kind := range errandKinds {
		b.enqueue(kind, []int{8, 5, 31}[i], func() errand { return errand{Slow: true} })
		b.enqueue(kind, []int{140, 12, 3}[i], func() errand { return errand{} }, worker.Delay(time.Hour))
	}
	for _, w := range []*worker.Worker{b.worker(16, errandKinds[:2]...), b.worker(12, errandKinds[2])} {
		stopped := make(chan error, 1)
		go func() { stopped <- w.Run(t.Context()) }()
		t.Cleanup(func() { b.must(testdb.Receive(t, stopped)) })
	}
	testdb.Await(t, b.pool, "SELECT sum(running) = 25 FROM fencepost.workers")
	b.exec(`INSERT INTO fencepost.activity AS a
		SELECT date_trunc('minute', now()) - age * interval '1 minute', queue, sum(completed), sum(failed) FROM reported GROUP BY 1, 2
		ON CONFLICT (minute, queue) DO UPDATE SET completed = a.completed + excluded.completed, failed = a.failed + excluded.failed`)

	b.visit("/").sure(saying("1 call is in doubt")).sure(saying("Running\n25")).sure(saying("Due\n19")).sure(saying("13 of 16"))
	if *picture == "" {
		b.sure(saying(testdb.Value[string](t, b.pool, "SELECT count(*) || ' in the last hour' FROM fencepost.jobs WHERE state = 'completed'")))
		return
	}
	host, err := os.Hostname()
	b.must(err)
	b.page.MustEval(`host => document.querySelectorAll("#workers code").forEach((c, i) => c.textContent = c.textContent.replace(host, "app-" + (i + 1)))`, host)
	b.page.MustSetViewport(1240, 800, 1.5, false)
	b.save(*picture)
}
