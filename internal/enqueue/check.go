package enqueue

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/input"
)

// The limits of one batch, and of one job's metadata.
const (
	MaxBatchJobs  = 100_000
	MaxBatchBytes = 32 << 20
	MaxMetadata   = 8 << 10
)

// checkBatch says why the jobs cannot be stored. Args are known to be JSON
// unless middleware has had its hands on them.
func checkBatch(jobs []Job, edited bool) error {
	for i, size := 0, 0; i < len(jobs); i++ {
		job := &jobs[i]
		if edited && !json.Valid(job.Args) {
			return InBatch(i, len(jobs), errors.New("middleware left args that are not JSON"))
		}
		if err := job.Check(); err != nil {
			return InBatch(i, len(jobs), err)
		}
		if size += len(job.Args); size > MaxBatchBytes {
			return TooLarge(i)
		}
	}
	return nil
}

// Check says why the job's args or metadata cannot be stored.
func (j *Job) Check() error {
	size := 0
	for key, value := range j.Metadata {
		if err := errors.Join(input.Text("metadata key", key), input.Text("metadata value", value)); err != nil {
			return err
		}
		size += len(key) + len(value)
	}
	if size > MaxMetadata {
		return fmt.Errorf("metadata holds %d bytes; the limit is %d", size, MaxMetadata)
	}
	return input.Args(j.Args)
}

// InBatch says that err is about the job at index i of n.
func InBatch(i, n int, err error) error {
	if n == 1 {
		return err
	}
	return fmt.Errorf("job at index %d: %w", i, err)
}

// TooLarge is the error of a batch that passes MaxBatchBytes at index i.
func TooLarge(i int) error {
	return fmt.Errorf("the batch passes its limit of %d bytes at index %d; split it", MaxBatchBytes, i)
}
