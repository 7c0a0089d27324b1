package main

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/fencepost-go/fencepost/worker"
)

// Job n has kind n mod 100, and each kind keeps to one of the queues.
const kindCount, queueCount = 100, 10

func kindName(n int) string  { return "kind-" + strconv.Itoa(n%kindCount) }
func queueName(n int) string { return "queue-" + strconv.Itoa(n%queueCount) }

// manyKinds works off a backlog in every kind at once.
func manyKinds(ctx context.Context, l *lab) ([]result, error) {
	var contenders []contender
	for _, p := range l.products()[:min(2, len(l.products()))] {
		spread := product{p.name, func(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
			q, err := p.open(ctx, pool)
			if r, ok := q.(riverQueue); ok {
				return riverKinds{r}, err
			}
			return fencepostKinds{fencepostQueue{pool}}, err
		}}
		contenders = append(contenders, contender{p.name, func() (float64, error) {
			return l.rateOf(ctx, spread, l.scaled(200_000), work{concurrency: 2000}, false)
		}})
	}
	r, err := l.compare("No-op jobs of 100 kinds in 10 queues, 2,000 at once", "jobs/s", contenders...)
	r.peers = true
	return []result{r}, err
}

type fencepostKinds struct{ fencepostQueue }

func (q fencepostKinds) enqueue(ctx context.Context, jobs []args) error {
	var byKind [kindCount][]args
	for _, job := range jobs {
		byKind[job.N%kindCount] = append(byKind[job.N%kindCount], job)
	}
	for n, some := range byKind {
		if _, err := (worker.Kind[args]{Name: kindName(n)}).EnqueueMany(ctx, q.pool, some, worker.InQueue(queueName(n))); err != nil {
			return err
		}
	}
	return nil
}

func (q fencepostKinds) start(ctx context.Context, work work) (func() error, error) {
	w, err := worker.New(q.pool, worker.Config{Concurrency: work.concurrency})
	if err != nil {
		return nil, err
	}
	for n := range kindCount {
		worker.Handle(w, worker.Kind[args]{Name: kindName(n)}, func(context.Context, worker.Job[args]) error {
			work.started()
			return nil
		})
	}
	return runWorker(ctx, w), nil
}

type riverKinds struct{ riverQueue }

// kindArgs is a River job whose kind follows from its number.
type kindArgs args

func (a kindArgs) Kind() string { return kindName(a.N) }

func (q riverKinds) enqueue(ctx context.Context, jobs []args) error {
	params := make([]river.InsertManyParams, len(jobs))
	for i, job := range jobs {
		params[i] = river.InsertManyParams{Args: kindArgs(job), InsertOpts: &river.InsertOpts{Queue: queueName(job.N)}}
	}
	_, err := q.client.InsertManyFast(ctx, params)
	return err
}

// start gives each queue an equal part of the slots, since River's queues share none.
func (q riverKinds) start(ctx context.Context, work work) (func() error, error) {
	cfg := riverConfig()
	cfg.Queues, cfg.Workers = map[string]river.QueueConfig{}, river.NewWorkers()
	for n := range kindCount {
		cfg.Queues[queueName(n)] = river.QueueConfig{MaxWorkers: work.concurrency / queueCount}
		river.AddWorkerArgs(cfg.Workers, kindArgs{N: n}, river.WorkFunc(func(context.Context, *river.Job[kindArgs]) error {
			work.started()
			return nil
		}))
	}
	client, err := river.NewClient(riverpgxv5.New(q.pool), cfg)
	if err != nil {
		return nil, err
	}
	return func() error { return client.Stop(ctx) }, client.Start(ctx)
}
