package worker

import (
	"fmt"
	"time"
)

// declaration is a kind as the table fencepost.kinds holds it.
type declaration struct {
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

	// pace is the shorter of the two rates' steps, or zero without a rate.
	pace time.Duration
}

func (k Kind[T]) declaration() declaration {
	l := k.Limits
	d := declaration{
		Name: k.Name, Queue: k.Queue, MaxAttempts: k.MaxAttempts, Limited: l.limited(), Keyed: l.Key != nil,
		Concurrency: l.Concurrency, KeyConcurrency: l.KeyConcurrency, Ordered: l.Ordered, SkipDead: l.SkipDead,
	}
	d.RateBucket, d.RateStep, d.RateBurst = l.Rate.bucket("rate", k.Name)
	d.KeyRateBucket, d.KeyRateStep, d.KeyRateBurst = l.KeyRate.bucket("key-rate", k.Name)
	for _, rate := range []Rate{l.Rate, l.KeyRate} {
		if rate.Limit > 0 && (d.pace == 0 || rate.step() < d.pace) {
			d.pace = rate.step()
		}
	}
	return d
}

func (r Rate) bucket(family, kind string) (name, step string, burst int) {
	if r.Limit == 0 {
		return "", "", 0
	}
	name = family + " of " + kind
	if r.Name != "" {
		name = family + " named " + r.Name
	}
	return name, interval(r.step()), max(r.Burst, 1)
}

// agrees checks that two kinds mean the same by a rate that they share.
func (d declaration) agrees(other declaration) error {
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
