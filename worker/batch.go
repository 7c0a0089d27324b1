package worker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

const maxMetadata = 8 << 10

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
}

// checkBatch says why the jobs cannot be stored. Args are known to be JSON
// unless middleware has had its hands on them.
func checkBatch(jobs []NewJob, edited bool) error {
	for i, size := 0, 0; i < len(jobs); i++ {
		job := &jobs[i]
		if edited && !json.Valid(job.Args) {
			return inBatch(i, len(jobs), errors.New("middleware left args that are not JSON"))
		}
		if err := job.check(); err != nil {
			return inBatch(i, len(jobs), err)
		}
		if size += len(job.Args); size > maxBatchBytes {
			return batchTooLarge(i)
		}
	}
	return nil
}

// alike reports whether the jobs differ in nothing but their args, and have no limit key.
func alike(jobs []NewJob) bool {
	for i := range jobs {
		if job := &jobs[i]; job.limitKey != nil || job.jobOptions != jobs[0].jobOptions || !maps.Equal(job.Metadata, jobs[0].Metadata) {
			return false
		}
	}
	return true
}

// encodeAlike returns jobs that are alike as the query for them takes them.
func encodeAlike(jobs []NewJob, kind, queue string, maxAttempts int) store.InsertJobsAlikeParams {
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
		Kind: kind, Queue: cmp.Or(first.queue, queue), MaxAttempts: int32(cmp.Or(first.maxAttempts, maxAttempts)),
		Priority: int32(first.priority), Delay: interval(first.delay), Args: args.String(),
	}
	if !first.runAt.IsZero() {
		params.RunAt = first.runAt.UTC().Format(time.RFC3339Nano)
	}
	if len(first.Metadata) > 0 {
		metadata, _ := json.Marshal(first.Metadata) // strings only
		params.Metadata = string(metadata)
	}
	return params
}

// encodeBatch returns the jobs, each with its options, as the other enqueue queries take them.
func encodeBatch(jobs []NewJob) (string, error) {
	out := make([]byte, 0, len(jobs)*(min(len(jobs[0].Args), 256)+16))
	out = append(out, '[')
	for i := range jobs {
		job := &jobs[i]
		out = append(append(out, `{"args":`...), job.Args...)
		if job.jobOptions != (jobOptions{}) || len(job.Metadata) > 0 {
			rest, err := json.Marshal(job.wireOptions())
			if err != nil {
				return "", inBatch(i, len(jobs), err)
			}
			if fields := rest[1 : len(rest)-1]; len(fields) > 0 {
				out = append(append(out, ','), fields...)
			}
		}
		if out = append(out, "},"...); len(out) > maxBatchBytes {
			return "", batchTooLarge(i)
		}
	}
	out[len(out)-1] = ']'
	return string(out), nil
}

// check says why the job's args or metadata cannot be stored.
func (j *NewJob) check() error {
	size := 0
	for key, value := range j.Metadata {
		if err := errors.Join(input.Text("metadata key", key), input.Text("metadata value", value)); err != nil {
			return err
		}
		size += len(key) + len(value)
	}
	if size > maxMetadata {
		return fmt.Errorf("metadata holds %d bytes; the limit is %d", size, maxMetadata)
	}
	return input.Args(j.Args)
}

func (j *NewJob) wireOptions() wireOptions {
	w := wireOptions{
		Queue: j.queue, Priority: j.priority, MaxAttempts: j.maxAttempts, RunAt: j.runAt.UTC(), Metadata: j.Metadata,
		UniqueKey: j.uniqueKey, Debounce: j.debounce, LimitKey: j.limitKey,
	}
	if j.delay > 0 {
		w.Delay = interval(j.delay)
	}
	if j.uniqueFor > 0 {
		w.UniqueFor = interval(j.uniqueFor)
	}
	return w
}

func inBatch(i, n int, err error) error {
	if n == 1 {
		return err
	}
	return fmt.Errorf("job at index %d: %w", i, err)
}

func batchTooLarge(i int) error {
	return fmt.Errorf("the batch passes its limit of %d bytes at index %d; split it", maxBatchBytes, i)
}
