package admin

import (
	"errors"
	"fmt"
)

// The reasons for a refusal. The error that wraps one names the job or call.
var (
	// ErrInvalid means that an argument is malformed.
	ErrInvalid = errors.New("invalid argument")
	// ErrNotFound means that there is no such job, effect or schedule.
	ErrNotFound = errors.New("not found")
	// ErrWrongState means that the action does not apply in the present state.
	ErrWrongState = errors.New("wrong state")
	// ErrDuplicate means that a job cannot be retried while a twin holds its unique key.
	ErrDuplicate = errors.New("unique key is taken")
	// ErrInProgress means that a worker is making the call now. Try again later.
	ErrInProgress = errors.New("call is in progress")
	// ErrAlreadyDone means that the ledger has the call as done, and the answer differs.
	ErrAlreadyDone = errors.New("call is already done")
	// ErrStale means that the answer is about an earlier try than the latest.
	ErrStale = errors.New("answer is out of date")
	// ErrBusy means that another transaction kept the rows locked for 30 seconds.
	ErrBusy = errors.New("rows are locked")
)

// refusal is an error with a message of its own that matches one of the reasons.
type refusal struct {
	reason  error
	message string
}

func (r refusal) Error() string { return "fencepost: " + r.message }
func (r refusal) Unwrap() error { return r.reason }

func refuse(reason error, format string, args ...any) error {
	return refusal{reason, fmt.Sprintf(format, args...)}
}

// invalid turns the first of the checks that failed into a refusal.
func invalid(checks ...error) error {
	for _, err := range checks {
		if err != nil {
			return refuse(ErrInvalid, "%v", err)
		}
	}
	return nil
}
