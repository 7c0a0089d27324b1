package worker_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// startLog keeps attempts in the order in which their handlers began.
type startLog[T any] struct {
	mu   sync.Mutex
	jobs []worker.Job[T]
}

func (l *startLog[T]) noteStart(job worker.Job[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.jobs = append(l.jobs, job)
}

func (l *startLog[T]) starts() []worker.Job[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.jobs)
}

func (l *startLog[T]) startedIDs() (ids []int64) {
	for _, job := range l.starts() {
		ids = append(ids, job.ID)
	}
	return ids
}
