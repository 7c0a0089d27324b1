package effect

import (
	"time"

	"github.com/fencepost-go/fencepost/internal/lease"
)

// JobOwner is an attempt at a job, as the [Owner] of its effects.
type JobOwner struct {
	*lease.Lease
	env   *Env
	seed  [16]byte
	calls Calls
}

// NewJobOwner returns the owner for a lease. seed is the job's.
func NewJobOwner(env *Env, l *lease.Lease, seed [16]byte) *JobOwner {
	return &JobOwner{Lease: l, env: env, seed: seed}
}

// Env implements [Owner].
func (o *JobOwner) Env() *Env { return o.env }

// Calls implements [Owner].
func (o *JobOwner) Calls() *Calls { return &o.calls }

// Writer implements [Owner].
func (o *JobOwner) Writer() lease.Claim { return o.Claim }

// OwnScope implements [Owner].
func (o *JobOwner) OwnScope() string { return JobScope(o.JobID) }

// OwnIdempotencyKey implements [Owner].
func (o *JobOwner) OwnIdempotencyKey(key string) string { return JobKey(o.seed, o.JobID, key) }

// Until implements [Owner].
func (o *JobOwner) Until() time.Time { return o.Deadline }
