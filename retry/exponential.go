package retry

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// NoJitter is the [Exponential.Jitter] that makes every delay exact.
const NoJitter = -1

const (
	defaultInitial    = time.Second
	defaultMax        = time.Hour
	defaultMultiplier = 2
	defaultJitter     = 0.2
)

// Exponential is a [Policy] whose delay grows with each attempt, up to a cap.
// The zero value is the default policy: 1s, 2s, 4s and so on up to an hour,
// each moved at random by up to a fifth.
type Exponential struct {
	// Initial is the delay after the first attempt. Zero means one second, or
	// Max if that is shorter.
	Initial time.Duration
	// Max caps the delay, jitter included. Zero means one hour, or Initial if
	// that is longer.
	Max time.Duration
	// Multiplier is the growth from one attempt to the next, at least 1.
	// Zero means 2.
	Multiplier float64
	// Jitter is the fraction, at most 1, by which a delay may be shorter or
	// longer, so that jobs which failed together do not return together.
	// Zero means 0.2; use [NoJitter] for none.
	Jitter float64
}

// Validate reports each field that is out of range.
func (e Exponential) Validate() error {
	errs := []error{checkDelay("Exponential.Initial", e.Initial), checkDelay("Exponential.Max", e.Max)}
	if e.Max > 0 && e.Max < e.Initial {
		errs = append(errs, fmt.Errorf("retry: Exponential.Max is %v, must be at least Initial (%v)", e.Max, e.Initial))
	}
	if e.Multiplier != 0 && !validMultiplier(e.Multiplier) {
		errs = append(errs, fmt.Errorf("retry: Exponential.Multiplier is %v, must be finite and at least 1", e.Multiplier))
	}
	if e.Jitter != NoJitter && !validJitter(e.Jitter) {
		errs = append(errs, fmt.Errorf("retry: Exponential.Jitter is %v, must be between 0 and 1, or retry.NoJitter", e.Jitter))
	}
	return errors.Join(errs...)
}

// Delay returns Initial × Multiplier^(attempt-1) with jitter, and never more
// than Max. It stays between zero and [MaxDelay] even if Validate fails.
func (e Exponential) Delay(attempt int) time.Duration {
	e = e.withDefaults()
	// Stepping a backoff to this attempt would take one call per earlier
	// attempt, so it starts there instead. An overflow is +Inf, which is capped.
	grown := float64(e.Initial) * math.Pow(e.Multiplier, float64(max(attempt, 1)-1))
	d := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(time.Duration(min(grown, float64(e.Max)))),
		backoff.WithRandomizationFactor(e.Jitter),
		backoff.WithMaxElapsedTime(0),
	).NextBackOff()
	if d > e.Max {
		// Cutting to Max would give half of all capped jobs the same delay.
		d = e.Max - (d - e.Max)
	}
	return clamp(d)
}

// withDefaults replaces fields that are unset or unusable.
func (e Exponential) withDefaults() Exponential {
	if e.Initial <= 0 {
		e.Initial = defaultInitial
	}
	if e.Max <= 0 {
		e.Max = max(defaultMax, e.Initial)
	}
	e.Max = min(e.Max, MaxDelay)
	e.Initial = min(e.Initial, e.Max)
	if !validMultiplier(e.Multiplier) {
		e.Multiplier = defaultMultiplier
	}
	switch {
	case e.Jitter == NoJitter:
		e.Jitter = 0
	case e.Jitter == 0 || !validJitter(e.Jitter):
		e.Jitter = defaultJitter
	}
	return e
}

func validMultiplier(m float64) bool { return m >= 1 && !math.IsInf(m, 1) }

func validJitter(j float64) bool { return j >= 0 && j <= 1 }
