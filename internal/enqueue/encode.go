package enqueue

import (
	"cmp"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// wireOptions is the part of a job in the enqueue queries' JSON that is not its args.
type wireOptions struct {
	Queue       string            `json:"queue,omitempty"`
	Priority    int               `json:"priority,omitempty"`
	MaxAttempts int               `json:"max_attempts,omitempty"`
	RunAt       time.Time         `json:"run_at,omitzero"`
	Delay       string            `json:"delay,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	UniqueKey   string            `json:"unique_key,omitempty"`
	UniqueFor   string            `json:"unique_for,omitempty"`
	Debounce    bool              `json:"debounce,omitempty"`
	LimitKey    *string           `json:"limit_key,omitempty"`
	Tags        input.Tags        `json:"tags,omitempty"`
}

// alike reports whether the jobs differ in nothing but their args, and have no limit key.
func alike(jobs []Job) bool {
	for i := range jobs {
		if job := &jobs[i]; job.LimitKey != nil || job.Options != jobs[0].Options || !maps.Equal(job.Metadata, jobs[0].Metadata) {
			return false
		}
	}
	return true
}

// encodeAlike returns jobs that are alike as the query for them takes them.
func encodeAlike(jobs []Job, kind Kind) store.InsertJobsAlikeParams {
	var args strings.Builder
	args.Grow(len(jobs) * (min(len(jobs[0].Args), 256) + 4))
	separator := byte('[')
	for i := range jobs {
		args.WriteByte(separator)
		args.Write(jobs[i].Args)
		separator = ','
	}
	args.WriteByte(']')

	first := &jobs[0]
	params := store.InsertJobsAlikeParams{
		Kind: kind.Name, Queue: cmp.Or(first.Queue, kind.Queue), MaxAttempts: int32(cmp.Or(first.MaxAttempts, kind.MaxAttempts)),
		Priority: int32(first.Priority), Delay: store.Interval(first.Delay), Args: input.JSONB(args.String()), Tags: string(first.Tags),
	}
	if !first.RunAt.IsZero() {
		params.RunAt = first.RunAt.UTC().Format(time.RFC3339Nano)
	}
	if len(first.Metadata) > 0 {
		metadata, _ := json.Marshal(first.Metadata) // strings only
		params.Metadata = input.JSONB(string(metadata))
	}
	return params
}

// encodeBatch returns the jobs, each with its options, as the other enqueue queries take them.
func encodeBatch(jobs []Job) (string, error) {
	out := make([]byte, 0, len(jobs)*(min(len(jobs[0].Args), 256)+16))
	out = append(out, '[')
	for i := range jobs {
		job := &jobs[i]
		out = append(append(out, `{"args":`...), job.Args...)
		if job.Options != (Options{}) || len(job.Metadata) > 0 {
			rest, err := json.Marshal(job.wireOptions())
			if err != nil {
				return "", InBatch(i, len(jobs), err)
			}
			if fields := rest[1 : len(rest)-1]; len(fields) > 0 {
				out = append(append(out, ','), fields...)
			}
		}
		if out = append(out, "},"...); len(out) > MaxBatchBytes {
			return "", TooLarge(i)
		}
	}
	out[len(out)-1] = ']'
	return input.JSONB(string(out)), nil
}

func (j *Job) wireOptions() wireOptions {
	w := wireOptions{
		Queue: j.Queue, Priority: j.Priority, MaxAttempts: j.MaxAttempts, RunAt: j.RunAt.UTC(), Metadata: j.Metadata,
		UniqueKey: j.UniqueKey, Debounce: j.Debounce, LimitKey: j.LimitKey, Tags: j.Tags,
	}
	if j.Delay > 0 {
		w.Delay = store.Interval(j.Delay)
	}
	if j.UniqueFor > 0 {
		w.UniqueFor = store.Interval(j.UniqueFor)
	}
	return w
}
