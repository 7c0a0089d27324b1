package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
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

// encodeBatch checks the jobs and returns them as the enqueue queries take them.
// Args are known to be JSON unless middleware has had its hands on them.
func encodeBatch(jobs []NewJob, edited bool) (string, error) {
	out := make([]byte, 0, len(jobs)*(len(jobs[0].Args)%256+16))
	out = append(out, '[')
	for i := range jobs {
		job := &jobs[i]
		if edited && !json.Valid(job.Args) {
			return "", inBatch(i, len(jobs), errors.New("middleware left args that are not JSON"))
		}
		if err := job.check(); err != nil {
			return "", inBatch(i, len(jobs), err)
		}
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
