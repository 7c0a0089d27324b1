// Package job is the vocabulary that the other packages share: a job's states,
// the declaration of its kind, and the outcomes of an attempt. [Classify] is the
// one place that decides what a handler's error means.
package job

import "time"

// The states of a job, as jobs.state holds them.
const (
	Queued    = "queued"
	Running   = "running"
	Completed = "completed"
	Dead      = "dead"
	Cancelled = "cancelled"
)

// MaxWait is the longest that a job is put off at a time.
const MaxWait = 36500 * 24 * time.Hour

// MaxPriority bounds a job's priority, in both directions.
const MaxPriority = 1000
