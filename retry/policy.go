// Package retry decides how long a failed job waits before its next attempt.
//
// A [Policy] holds no state: the delay follows from the attempt number stored
// with the job, so it does not matter which worker ran the earlier attempts.
// A handler can overrule its policy through the error that it returns, with
// [Permanent] or [After].
package retry

import (
	"fmt"
	"time"
)

// MaxDelay is the longest that a job waits between two attempts, whatever a
// policy or a provider asks for.
const MaxDelay = 7 * 24 * time.Hour

// A Policy gives the wait after a failed attempt. It must be safe for
// concurrent use. If it also has a method Validate() error, the worker calls
// that before using it.
type Policy interface {
	// Delay is given the attempt that just failed, counted from 1.
	Delay(attempt int) time.Duration
}

// Func makes a [Policy] of a function.
type Func func(attempt int) time.Duration

// Delay calls f.
func (f Func) Delay(attempt int) time.Duration { return f(attempt) }

// Constant returns a policy that waits d after every attempt, without jitter.
// Its Validate method refuses a d that is negative or above [MaxDelay].
func Constant(d time.Duration) Policy { return constant(d) }

type constant time.Duration

func (c constant) Delay(int) time.Duration { return clamp(time.Duration(c)) }

func (c constant) Validate() error { return checkDelay("Constant's delay", time.Duration(c)) }

// Next returns the wait after the given attempt failed with err. The result is
// always between zero and [MaxDelay].
//
// A delay that [After] put in err wins over the policy. The zero [Exponential]
// stands in for a policy that is nil or panics. Next does not decide whether
// there is another attempt; see [IsPermanent].
func Next(p Policy, attempt int, err error) (delay time.Duration) {
	if after, ok := find[*afterError](err); ok {
		return clamp(after.delay)
	}
	if p == nil {
		p = Exponential{}
	}
	defer func() {
		if recover() != nil {
			delay = Exponential{}.Delay(attempt)
		}
	}()
	return clamp(p.Delay(max(attempt, 1)))
}

func clamp(d time.Duration) time.Duration { return min(max(d, 0), MaxDelay) }

func checkDelay(name string, d time.Duration) error {
	if d < 0 || d > MaxDelay {
		return fmt.Errorf("retry: %s is %v, must be between 0 and %v", name, d, MaxDelay)
	}
	return nil
}
