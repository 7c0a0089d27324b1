package job

import (
	"fmt"
	"time"
)

// Declaration is a kind as the table fencepost.kinds holds it.
type Declaration struct {
	Name           string `json:"name"`
	Queue          string `json:"queue"`
	MaxAttempts    int    `json:"max_attempts"`
	Limited        bool   `json:"limited"`
	Keyed          bool   `json:"keyed"`
	Concurrency    int    `json:"concurrency,omitempty"`
	KeyConcurrency int    `json:"key_concurrency,omitempty"`
	Ordered        bool   `json:"ordered"`
	SkipDead       bool   `json:"skip_dead"`
	RateBucket     string `json:"rate_bucket,omitempty"`
	RateStep       string `json:"rate_step,omitempty"`
	RateBurst      int    `json:"rate_burst,omitempty"`
	KeyRateBucket  string `json:"key_rate_bucket,omitempty"`
	KeyRateStep    string `json:"key_rate_step,omitempty"`
	KeyRateBurst   int    `json:"key_rate_burst,omitempty"`

	// FollowUp is the kind to enqueue for each job that dies. Its Name is empty if there is none.
	FollowUp FollowUp `json:"-"`
	// Pace is the shorter of the two rates' steps, or zero without a rate.
	Pace time.Duration `json:"-"`
}

// FollowUp is what an enqueue needs to know of a kind.
type FollowUp struct {
	Name, Queue string
	MaxAttempts int
}

// Agrees checks that two kinds mean the same by a rate that they share.
func (d Declaration) Agrees(other Declaration) error {
	bucket := ""
	if d.RateBucket == other.RateBucket && (d.RateStep != other.RateStep || d.RateBurst != other.RateBurst) {
		bucket = d.RateBucket
	}
	if d.KeyRateBucket == other.KeyRateBucket && (d.KeyRateStep != other.KeyRateStep || d.KeyRateBurst != other.KeyRateBurst) {
		bucket = d.KeyRateBucket
	}
	if bucket != "" {
		return fmt.Errorf("fencepost: kinds %q and %q share the %s but give it different values", other.Name, d.Name, bucket)
	}
	return nil
}
