package retry_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/retry"
)

var errBoom = errors.New("boom")

func within(t *testing.T, name string, got, low, high time.Duration) {
	t.Helper()
	if got < low || got > high {
		t.Fatalf("%s: delay %v, want %v to %v", name, got, low, high)
	}
}

func TestExponentialWithoutJitter(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy  retry.Exponential
		attempt int
		want    time.Duration
	}{
		{retry.Exponential{}, math.MinInt, time.Second},
		{retry.Exponential{}, 1, time.Second},
		{retry.Exponential{}, 12, 2048 * time.Second},
		{retry.Exponential{}, 13, time.Hour},
		{retry.Exponential{Multiplier: 1}, math.MaxInt, time.Second},
		{retry.Exponential{Multiplier: 1.5}, 3, 2250 * time.Millisecond},
		{retry.Exponential{Initial: 3 * time.Hour}, 5, 3 * time.Hour},
		{retry.Exponential{Max: time.Millisecond}, 1, time.Millisecond},
	} {
		c.policy.Jitter = retry.NoJitter
		if got := c.policy.Delay(c.attempt); got != c.want {
			t.Errorf("%+v, attempt %d: %v, want %v", c.policy, c.attempt, got, c.want)
		}
	}
}

func TestLateAttemptsStayUnderTheCapAndApart(t *testing.T) {
	t.Parallel()
	for _, attempt := range []int{64, 100_000, math.MaxInt} {
		seen := map[time.Duration]bool{}
		for range 1000 {
			d := retry.Next(nil, attempt, errBoom)
			within(t, fmt.Sprint("attempt ", attempt), d, 48*time.Minute, time.Hour)
			seen[d] = true
		}
		if len(seen) < 900 {
			t.Errorf("attempt %d: only %d different delays in 1000", attempt, len(seen))
		}
	}
}

func TestNextContainsBadPolicies(t *testing.T) {
	t.Parallel()
	fixed := func(d time.Duration) retry.Func { return func(int) time.Duration { return d } }
	within(t, "negative", retry.Next(fixed(-1), 3, errBoom), 0, 0)
	within(t, "huge", retry.Next(fixed(math.MaxInt64), 3, errBoom), retry.MaxDelay, retry.MaxDelay)
	for name, p := range map[string]retry.Policy{
		"nil":         nil,
		"nil func":    retry.Func(nil),
		"nil pointer": (*retry.Exponential)(nil),
		"panic":       retry.Func(func(int) time.Duration { panic("no") }),
	} {
		within(t, name, retry.Next(p, 3, errBoom), 3200*time.Millisecond, 4800*time.Millisecond)
	}
}

func TestValidateNamesFieldValueAndRule(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy retry.Policy
		want   string
	}{
		{retry.Exponential{}, ""},
		{retry.Exponential{Initial: retry.MaxDelay, Multiplier: 1, Jitter: 1}, ""},
		{retry.Exponential{Max: time.Millisecond, Jitter: retry.NoJitter}, ""},
		{retry.Constant(0), ""},
		{retry.Exponential{Initial: -time.Second}, "Initial is -1s, must be between 0 and 168h"},
		{retry.Exponential{Max: 200 * time.Hour}, "Max is 200h0m0s, must be between 0 and 168h"},
		{retry.Exponential{Initial: time.Minute, Max: time.Second}, "Max is 1s, must be at least Initial (1m0s)"},
		{retry.Exponential{Multiplier: 0.5}, "Multiplier is 0.5, must be finite and at least 1"},
		{retry.Exponential{Multiplier: math.Inf(1)}, "Multiplier is +Inf"},
		{retry.Exponential{Multiplier: math.NaN()}, "Multiplier is NaN"},
		{retry.Exponential{Jitter: 20}, "Jitter is 20, must be between 0 and 1"},
		{retry.Exponential{Jitter: -0.5}, "Jitter is -0.5"},
		{retry.Exponential{Jitter: math.NaN()}, "Jitter is NaN"},
		{retry.Constant(-time.Second), "delay is -1s, must be between 0 and 168h"},
		{retry.Constant(200 * time.Hour), "delay is 200h0m0s"},
	} {
		v, ok := c.policy.(interface{ Validate() error })
		if !ok {
			t.Fatalf("%T has no Validate", c.policy)
		}
		err := v.Validate()
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: error %v, want %q", c.policy, err, c.want)
		}
		within(t, fmt.Sprintf("%+v", c.policy), c.policy.Delay(70), 0, retry.MaxDelay)
	}
}

func TestExponentialMatchesRepeatedMultiplication(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		p := retry.Exponential{
			Initial:    1 + time.Duration(rng.Int64N(int64(time.Minute))),
			Multiplier: 1 + 3*rng.Float64(),
			Jitter:     1 - rng.Float64(),
		}
		p.Max = p.Initial + time.Duration(rng.Int64N(int64(retry.MaxDelay-p.Initial)))
		if err := p.Validate(); err != nil {
			t.Fatal(err)
		}
		base := float64(p.Initial)
		for attempt := 1; attempt <= 70; attempt++ {
			low := max(time.Duration(base*(1-p.Jitter))-time.Microsecond, 0)
			high := min(time.Duration(base*(1+p.Jitter))+time.Microsecond, p.Max)
			if got := p.Delay(attempt); got < low || got > high {
				t.Fatalf("%+v, attempt %d: %v, want %v to %v", p, attempt, got, low, high)
			}
			base = min(base*p.Multiplier, float64(p.Max))
		}
	}
}

func TestAnyExponentialStaysInRange(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(3, 4))
	for range 20_000 {
		p := retry.Exponential{
			Initial:    time.Duration(rng.Int64() - rng.Int64()),
			Max:        time.Duration(rng.Int64() - rng.Int64()),
			Multiplier: math.Float64frombits(rng.Uint64()),
			Jitter:     math.Float64frombits(rng.Uint64()),
		}
		attempt := rng.Int() - rng.Int()
		if got := p.Delay(attempt); got < 0 || got > retry.MaxDelay {
			t.Fatalf("%+v, attempt %d: %v", p, attempt, got)
		}
	}
}
