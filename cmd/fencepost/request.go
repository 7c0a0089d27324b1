package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/worker"
)

// request is one job to enqueue, as flags and a line of input describe it. Its
// fields are the parameters of the SQL function fencepost.enqueue.
type request struct {
	Kind        string            `json:"kind"`
	Args        json.RawMessage   `json:"args"`
	Queue       string            `json:"queue"`
	Priority    whole             `json:"priority"`
	RunAt       instant           `json:"run_at"`
	Delay       duration          `json:"delay"`
	MaxAttempts *whole            `json:"max_attempts"`
	Metadata    map[string]string `json:"metadata"`
	UniqueKey   *key              `json:"unique_key"`
	UniqueFor   duration          `json:"unique_for"`
	Debounce    bool              `json:"debounce"`
	LimitKey    key               `json:"limit_key"`
}

const requestFields = "kind, args, queue, priority, run_at, delay, max_attempts, metadata, unique_key, unique_for, debounce and limit_key"

// whole is a small integer in JSON. Exports from spreadsheets and data frames
// write 3 as 3.0 or "3".
type whole int

func (w *whole) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	n, err := strconv.ParseFloat(strings.Trim(string(data), `" `), 64)
	if err != nil || n != math.Trunc(n) || math.Abs(n) > math.MaxInt32 {
		return fmt.Errorf("priority and max_attempts are small whole numbers, which %.40s is not", data)
	}
	*w = whole(n)
	return nil
}

// key is a unique or limit key. In JSON it is a string, or a number as it was written.
type key string

func (k *key) UnmarshalJSON(data []byte) error {
	if data[0] == '-' || data[0] >= '0' && data[0] <= '9' {
		*k = key(data)
		return nil
	}
	// Decoding would replace half a surrogate pair, and so make two keys one.
	if err := input.Args(data); err != nil {
		return fmt.Errorf("a key: %w", cmp.Or(errors.Unwrap(err), err))
	}
	return json.Unmarshal(data, (*string)(k))
}

// with returns r with the fields of a JSON object laid over it.
func (r request) with(line []byte) (request, error) {
	if line[0] != '{' {
		return r, errors.New(`a job is an object such as {"kind": "charge", "args": {}}; if the lines are args, name the kind on the command line`)
	}
	// The decoder writes through maps and pointers, which every line shares.
	r.Metadata = maps.Clone(r.Metadata)
	if r.MaxAttempts != nil {
		r.MaxAttempts = new(*r.MaxAttempts)
	}
	if r.UniqueKey != nil {
		r.UniqueKey = new(*r.UniqueKey)
	}
	dec := json.NewDecoder(bytes.NewReader(line))
	dec.DisallowUnknownFields()
	err := dec.Decode(&r)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return r, fmt.Errorf("%s cannot be a JSON %.40s", mismatch.Field, mismatch.Value)
	}
	if field, unknown := strings.CutPrefix(fmt.Sprint(err), "json: unknown field "); unknown {
		return r, fmt.Errorf("a job has no field %.60s, only %s; if the lines are args, name the kind on the command line", field, requestFields)
	}
	r.Kind, r.Queue = strings.TrimSpace(r.Kind), strings.TrimSpace(r.Queue)
	if err == nil && r.Kind == "" {
		err = errors.New(`the job has no "kind"`)
	}
	return r, err
}

func (r request) options() ([]worker.Option, error) {
	var opts []worker.Option
	add := func(wanted bool, opt worker.Option) {
		if wanted {
			opts = append(opts, opt)
		}
	}
	runAt, uniqueFor := time.Time(r.RunAt), time.Duration(r.UniqueFor)
	add(r.Queue != "", worker.InQueue(r.Queue))
	add(r.Priority != 0, worker.Priority(int(r.Priority)))
	add(!runAt.IsZero(), worker.RunAt(runAt))
	add(r.Delay != 0, worker.Delay(time.Duration(r.Delay)))
	add(len(r.Metadata) > 0, worker.Metadata(r.Metadata))
	if r.MaxAttempts != nil {
		opts = append(opts, worker.MaxAttempts(int(*r.MaxAttempts)))
	}
	switch {
	case !runAt.IsZero() && r.Delay != 0:
		return nil, errors.New("run_at and delay exclude each other")
	case r.Debounce && uniqueFor != 0:
		return nil, errors.New("unique_for and debounce exclude each other")
	case r.UniqueKey == nil && (r.Debounce || uniqueFor != 0):
		return nil, errors.New("unique_for and debounce need a unique_key")
	case r.Debounce:
		opts = append(opts, worker.Debounce(string(*r.UniqueKey)))
	case uniqueFor != 0:
		opts = append(opts, worker.UniqueFor(string(*r.UniqueKey), uniqueFor))
	case r.UniqueKey != nil:
		opts = append(opts, worker.Unique(string(*r.UniqueKey)))
	}
	return opts, nil
}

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
