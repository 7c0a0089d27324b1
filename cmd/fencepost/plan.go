package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/worker"
)

// keyedArgs is args that bring their own limit key, since the function that
// derives it is in the workers' code.
type keyedArgs struct {
	json.RawMessage
	limitKey string
}

// plan is jobs that have been checked and wait to be stored, by kind in order of
// first appearance.
type plan struct {
	declared map[string]store.DeclaredKindsRow
	batches  []*batch
	byKind   map[string]*batch
	jobs     int
}

type batch struct {
	kind  worker.Kind[keyedArgs]
	items []worker.Item[keyedArgs]
	// places holds each item's position among all the jobs, and sizes its most bytes on the wire.
	places, sizes []int
}

func newPlan(declared []store.DeclaredKindsRow) *plan {
	p := &plan{declared: map[string]store.DeclaredKindsRow{}, byKind: map[string]*batch{}}
	for _, kind := range declared {
		p.declared[kind.Name] = kind
	}
	return p
}

// batchFor returns the batch of r's kind, which enqueues as the kind's workers would.
func (p *plan) batchFor(r request) (*batch, error) {
	declared, known := p.declared[r.Kind]
	b := p.byKind[r.Kind]
	if b == nil {
		b = &batch{kind: worker.Kind[keyedArgs]{Name: r.Kind, Queue: declared.Queue, MaxAttempts: int(declared.MaxAttempts)}}
		// Enqueueing asks of the limits only whether there are any, and for the key.
		if declared.Keyed {
			b.kind.Limits.Key = func(args keyedArgs) string { return args.limitKey }
		} else if declared.Limited {
			b.kind.Limits.Concurrency = 1
		}
		p.byKind[r.Kind], p.batches = b, append(p.batches, b)
	}
	switch {
	case declared.Keyed && r.LimitKey == "":
		return nil, fmt.Errorf("kind %q has limits per key, so it needs --limit-key or a limit_key field", r.Kind)
	case !known && r.LimitKey != "":
		return nil, fmt.Errorf("no worker has declared kind %q, so leave the limit key out: its workers will derive it", r.Kind)
	case !declared.Keyed && r.LimitKey != "":
		return nil, fmt.Errorf("kind %q has no limits per key, so it takes no limit key", r.Kind)
	}
	return b, nil
}

// add checks a job by the library's own rules, and keeps it.
func (p *plan) add(ctx context.Context, r request) error {
	if r.Args == nil {
		r.Args = json.RawMessage("{}")
	}
	opts, err := r.options()
	if err != nil {
		return err
	}
	b, err := p.batchFor(r)
	if err != nil {
		return err
	}
	item := worker.Item[keyedArgs]{Args: keyedArgs{r.Args, string(r.LimitKey)}, Options: opts}
	var probe rehearsal
	if _, err := b.kind.Enqueue(ctx, &probe, item.Args, opts...); probe.size == 0 {
		return cmp.Or(errors.Unwrap(err), err)
	}
	b.items, b.places, b.sizes = append(b.items, item), append(b.places, p.jobs), append(b.sizes, probe.size)
	p.jobs++
	return nil
}

// rehearsal is a worker.DB that stores nothing. Enqueue refuses bad input before
// it runs any SQL, so a job that gets as far as a query is good.
type rehearsal struct{ size int }

func (r *rehearsal) QueryRow(_ context.Context, _ string, params ...any) pgx.Row {
	r.size = 1
	for _, param := range params {
		if text, ok := param.(string); ok {
			r.size += len(text)
		}
	}
	return r
}

func (*rehearsal) Scan(...any) error { return errors.ErrUnsupported }
