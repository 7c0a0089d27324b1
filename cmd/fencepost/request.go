package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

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
	Debounce    toggle            `json:"debounce"`
	LimitKey    key               `json:"limit_key"`
	Tags        tagList           `json:"tags"`
}

const requestFields = "kind, args, queue, priority, run_at, delay, max_attempts, metadata, unique_key, unique_for, debounce, limit_key and tags"

// with returns r with the fields of a JSON object laid over it. A null field
// leaves the flag in force, except that a null unique_key means no key.
func (r request) with(line []byte) (request, error) {
	switch line[0] {
	case '{':
	case '[':
		return r, errors.New("a job is an object, and this is an array; " + oneJobToALine)
	default:
		return r, errors.New(`a job is an object such as {"kind": "charge", "args": {}}; if the lines are args, name the kind on the command line`)
	}
	fields, err := jobFieldsOf(line)
	if err != nil {
		return r, err
	}
	flags := r
	given := func(name string) bool { return fields[name] != nil && !isNull(fields[name]) }
	if given("run_at") || given("delay") {
		r.RunAt, r.Delay = instant{}, 0
	}
	// The decoder writes through maps and pointers, which every line shares.
	r.Metadata, r.MaxAttempts = maps.Clone(r.Metadata), nil
	if r.UniqueKey != nil {
		r.UniqueKey = new(*r.UniqueKey)
	}
	dec := json.NewDecoder(bytes.NewReader(line))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&r); err != nil {
		return r, fieldError(err)
	}
	r.MaxAttempts = cmp.Or(r.MaxAttempts, flags.MaxAttempts)
	if r.Metadata == nil {
		r.Metadata = flags.Metadata
	}
	// Of two options that exclude each other, the line's replaces the flag's.
	if r.Debounce && r.UniqueFor != 0 && given("debounce") != given("unique_for") {
		if r.Debounce = toggle(given("debounce")); r.Debounce {
			r.UniqueFor = 0
		}
	}
	if r.Kind, r.Queue = strings.TrimSpace(r.Kind), strings.TrimSpace(r.Queue); r.Kind == "" {
		return r, errors.New(`the job has no "kind"`)
	}
	return r, nil
}

func fieldError(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a JSON %.40s", mismatch.Field, mismatch.Value)
	}
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return fmt.Errorf("a job has no field %.60s, only %s; if the lines are args, name the kind on the command line", field, requestFields)
	}
	return err
}

func (r request) options() ([]worker.Option, error) {
	var opts []worker.Option
	add := func(wanted bool, opt worker.Option) {
		if wanted {
			opts = append(opts, opt)
		}
	}
	runAt, uniqueFor, debounce := time.Time(r.RunAt), time.Duration(r.UniqueFor), bool(r.Debounce)
	add(r.Queue != "", worker.InQueue(r.Queue))
	add(r.Priority != 0, worker.Priority(int(r.Priority)))
	add(!runAt.IsZero(), worker.RunAt(runAt))
	add(r.Delay != 0, worker.Delay(time.Duration(r.Delay)))
	add(len(r.Metadata) > 0, worker.Metadata(r.Metadata))
	add(len(r.Tags) > 0, worker.Tag(r.Tags.trimmed()...))
	if r.MaxAttempts != nil {
		opts = append(opts, worker.MaxAttempts(int(*r.MaxAttempts)))
	}
	switch {
	case !runAt.IsZero() && r.Delay != 0:
		return nil, errors.New("run_at and delay exclude each other")
	case debounce && uniqueFor != 0:
		return nil, errors.New("unique_for and debounce exclude each other")
	case r.UniqueKey == nil && (debounce || uniqueFor != 0):
		return nil, errors.New("unique_for and debounce need a unique_key")
	case debounce:
		opts = append(opts, worker.Debounce(string(*r.UniqueKey)))
	case uniqueFor != 0:
		opts = append(opts, worker.UniqueFor(string(*r.UniqueKey), uniqueFor))
	case r.UniqueKey != nil:
		opts = append(opts, worker.Unique(string(*r.UniqueKey)))
	}
	return opts, nil
}
