package effect

import (
	"context"
	"math/big"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
)

func TestPausesLastAsLongAsTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pause := Pauses(t.Context())
		time.Sleep(time.Hour)
		if pause.NextBackOff() == backoff.Stop {
			t.Error("the tries stopped")
		}
	})
}

func TestAUserCommitOutlastsItsHandlerByTheCommitTimeout(t *testing.T) {
	for _, cancelAfter := range []time.Duration{time.Minute, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			handler, stop := context.WithTimeout(t.Context(), cancelAfter)
			defer stop()
			ctx, cancel := userCommitContext(handler, start.Add(time.Hour))
			defer cancel()
			<-ctx.Done()
			if got, want := time.Since(start), min(cancelAfter, time.Hour)+commitTimeout; got != want {
				t.Errorf("it ended after %s, want %s", got, want)
			}
		})
	}
}

func TestFingerprintsOfHiddenFields(t *testing.T) {
	t.Parallel()
	type value struct {
		Currency string
		Big      big.Int
		cents    *int
		at       time.Time
		lines    map[string][]int
		parent   *value
		ignored  int `json:"-"`
	}
	type guarded struct {
		ID int
		mu *sync.Mutex
	}
	cycle := func() *value {
		v := &value{}
		v.parent = v
		return v
	}
	now, locked := time.Now(), new(sync.Mutex)
	locked.Lock()
	for name, c := range map[string]struct {
		a, b   any
		differ bool
	}{
		"beside an exported field": {value{Currency: "EUR", cents: new(1)}, value{Currency: "EUR", cents: new(2)}, true},
		"equal behind pointers":    {value{cents: new(1)}, value{cents: new(1)}, false},
		"in a slice":               {[]value{{cents: new(1)}, {}}, []value{{}, {cents: new(1)}}, true},
		"big.Int":                  {value{Big: *big.NewInt(1)}, value{Big: *big.NewInt(2)}, true},
		"times":                    {value{at: now}, value{at: now.Add(1)}, true},
		"monotonic clock":          {value{at: now}, value{at: now.Round(0)}, false},
		"zero elements":            {value{lines: map[string][]int{"a": {0}}}, value{lines: map[string][]int{"a": {0, 0}}}, true},
		"cycle":                    {cycle(), cycle(), false},
		"tagged":                   {value{ignored: 1}, value{ignored: 2}, false},
		"lock":                     {guarded{1, locked}, guarded{1, new(sync.Mutex)}, false},
	} {
		a, errA := NewFingerprint(c.a)
		b, errB := NewFingerprint(c.b)
		if errA != nil || errB != nil || a.differsFrom(b) != c.differ {
			t.Errorf("%s: differ is %t (%v, %v), want %t", name, a.differsFrom(b), errA, errB, c.differ)
		}
	}
}
