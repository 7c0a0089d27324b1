package retry

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Permanent marks err as a failure that another attempt cannot mend, so the job
// is not retried. The message is unchanged, and [errors.Is] and [errors.As]
// still find err. Permanent(nil) is nil.
//
// The mark also ends a backoff.Retry loop, and is still on the error that the
// loop returns.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	// backoff.Retry strips its own mark, so ours sits underneath.
	return backoff.Permanent(&permanentError{err})
}

// IsPermanent reports whether err, or any error that it wraps or joins, was
// marked by [Permanent] or by backoff.Permanent.
func IsPermanent(err error) bool {
	if _, ok := find[*permanentError](err); ok {
		return true
	}
	_, ok := find[*backoff.PermanentError](err)
	return ok
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// After asks for the next attempt to come d after this failure, whatever the
// policy says. It suits a provider's Retry-After; see [ParseAfter]. The attempt
// still counts, and a [Permanent] error is still not retried.
//
// A d of zero or less means at once. If an error is marked more than once, the
// outermost mark holds. The message is unchanged, and After(nil, d) is nil.
func After(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &afterError{error: err, delay: d}
}

type afterError struct {
	error
	delay time.Duration
}

func (e *afterError) Unwrap() error { return e.error }

// find is errors.AsType for errors that handlers return. Those can be nil
// pointers whose Unwrap panics, which must not take the worker down.
func find[E error](err error) (found E, ok bool) {
	defer func() { _ = recover() }()
	return errors.AsType[E](err)
}

// maxHeader is several times the length of the longest HTTP date.
const maxHeader = 128

// ParseAfter reads the value of a Retry-After header: a number of seconds, or
// an HTTP date, which is measured from now. Extra white space and a decimal
// fraction are accepted. A date in the past gives zero, and no result is above
// [MaxDelay]. It reports false for an empty or malformed value, and for one
// longer than 128 bytes.
func ParseAfter(header string, now time.Time) (time.Duration, bool) {
	if len(header) > maxHeader {
		return 0, false
	}
	header = strings.Join(strings.Fields(header), " ")
	// Only digits and points: ParseFloat alone would take "-1", "NaN" and "0x1p4".
	if strings.Trim(header, "0123456789.") == "" {
		seconds, err := strconv.ParseFloat(header, 64)
		if err != nil {
			return 0, false
		}
		return time.Duration(min(seconds, MaxDelay.Seconds()) * float64(time.Second)), true
	}
	// GMT is literal, since time.Parse reads an unknown zone name as UTC.
	for _, layout := range [...]string{
		"Mon, 2 Jan 2006 15:04:05 GMT",
		"Mon, 2 Jan 2006 15:04:05 UTC",
		"Mon, 2 Jan 2006 15:04:05 -0700",
		"Monday, 02-Jan-06 15:04:05 GMT",
		time.ANSIC,
	} {
		if date, err := time.Parse(layout, strings.ToUpper(header)); err == nil {
			return clamp(date.Sub(now)), true
		}
	}
	return 0, false
}
