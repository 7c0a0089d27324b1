package retry_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/fencepost-go/fencepost/retry"
)

func TestIsPermanent(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err  error
		want bool
	}{
		"nil":         {nil, false},
		"plain":       {errBoom, false},
		"after":       {retry.After(errBoom, time.Second), false},
		"nil pointer": {(*fs.PathError)(nil), false},
		"marked":      {retry.Permanent(errBoom), true},
		"wrapped":     {fmt.Errorf("charge: %w", retry.Permanent(errBoom)), true},
		"joined":      {errors.Join(fs.ErrClosed, retry.Permanent(errBoom)), true},
		"under after": {retry.After(retry.Permanent(errBoom), time.Second), true},
		"backoff's":   {fmt.Errorf("charge: %w", backoff.Permanent(errBoom)), true},
	} {
		if got := retry.IsPermanent(c.err); got != c.want {
			t.Errorf("%s: IsPermanent is %v", name, got)
		}
	}
}

func TestMarksKeepTheError(t *testing.T) {
	t.Parallel()
	if retry.Permanent(nil) != nil || retry.After(nil, time.Second) != nil {
		t.Error("a mark turned nil into an error")
	}
	for _, err := range []error{retry.Permanent(errBoom), retry.After(errBoom, time.Second)} {
		if !errors.Is(err, errBoom) || err.Error() != errBoom.Error() {
			t.Errorf("%T hides its cause: %v", err, err)
		}
	}
}

func TestPermanentEndsAndSurvivesABackoffLoop(t *testing.T) {
	t.Parallel()
	calls := 0
	err := backoff.Retry(func() error {
		calls++
		return retry.Permanent(errBoom)
	}, backoff.WithMaxRetries(&backoff.ZeroBackOff{}, 3))
	if calls != 1 || !retry.IsPermanent(err) {
		t.Errorf("%d calls, permanent %v; want 1 and true", calls, retry.IsPermanent(err))
	}
}

func TestAfterWinsOverThePolicy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err  error
		want time.Duration
	}{
		"no error":    {nil, time.Minute},
		"no mark":     {errBoom, time.Minute},
		"nil pointer": {(*fs.PathError)(nil), time.Minute},
		"shorter":     {retry.After(errBoom, time.Second), time.Second},
		"wrapped":     {fmt.Errorf("send: %w", retry.After(errBoom, time.Hour)), time.Hour},
		"twice":       {retry.After(retry.After(errBoom, time.Hour), time.Second), time.Second},
		"negative":    {retry.After(errBoom, -time.Hour), 0},
		"huge":        {retry.After(errBoom, math.MaxInt64), retry.MaxDelay},
	} {
		within(t, name, retry.Next(retry.Constant(time.Minute), 1, c.err), c.want, c.want)
	}
}

var (
	headerTime  = time.Date(2026, time.March, 4, 12, 0, 0, 0, time.UTC)
	goodHeaders = map[string]time.Duration{
		"0":                                 0,
		"120":                               2 * time.Minute,
		" \t007\r\n":                        7 * time.Second,
		"1.5":                               1500 * time.Millisecond,
		"9223372037":                        retry.MaxDelay,
		strings.Repeat("9", 100):            retry.MaxDelay,
		"Wed, 04 Mar 2026 12:01:30 GMT":     90 * time.Second,
		" wed,  4 mar 2026\t12:01:30 gmt ":  90 * time.Second,
		"Wed, 04 Mar 2026 12:01:30 UTC":     90 * time.Second,
		"Wed, 04 Mar 2026 13:01:30 +0100":   90 * time.Second,
		"Wednesday, 04-Mar-26 12:01:30 GMT": 90 * time.Second,
		"Wed Mar  4 12:01:30 2026":          90 * time.Second,
		"Tue, 03 Mar 2026 12:00:00 GMT":     0,
		"Fri, 31 Dec 9999 23:59:59 GMT":     retry.MaxDelay,
	}
	badHeaders = []string{
		"", " ", ".", "-1", "1e3", "NaN", "0x10", "1 2", "1.2.3", "5s", "soon", "1\x00",
		"Wed, 04 Mar 2026 12:01:30 PST", "Mon, 30 Feb 2026 12:00:00 GMT", strings.Repeat("1", 129),
	}
)

func TestParseAfter(t *testing.T) {
	t.Parallel()
	for header, want := range goodHeaders {
		if got, ok := retry.ParseAfter(header, headerTime); !ok || got != want {
			t.Errorf("%q: %v, %v; want %v", header, got, ok, want)
		}
	}
	for _, header := range badHeaders {
		if got, ok := retry.ParseAfter(header, headerTime); ok || got != 0 {
			t.Errorf("%q: %v, %v; want a refusal", header, got, ok)
		}
	}
}

func FuzzParseAfter(f *testing.F) {
	for header := range goodHeaders {
		f.Add(header)
	}
	for _, header := range badHeaders {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		d, ok := retry.ParseAfter(header, headerTime)
		if d < 0 || d > retry.MaxDelay || !ok && d != 0 {
			t.Fatalf("%q: %v, %v", header, d, ok)
		}
		if local, _ := retry.ParseAfter(header, headerTime.In(time.FixedZone("", 3600))); local != d {
			t.Fatalf("%q: %v in UTC but %v in another zone", header, d, local)
		}
	})
}
