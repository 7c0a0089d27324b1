package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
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
