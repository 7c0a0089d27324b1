package job

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
)

// The errors that packages worker, ledger and workflow export, and [Classify] acts on.
var (
	ErrLeaseLost = errors.New("fencepost: lease lost: this attempt no longer owns the job")
	ErrInDoubt   = errors.New("fencepost: the outcome of an external call is unknown")
	ErrWaiting   = errors.New("fencepost: the job is waiting")
	ErrShutdown  = errors.New("fencepost: the worker is shutting down")
)

// SnoozeError asks the worker to requeue the job without spending an attempt.
type SnoozeError struct {
	Delay time.Duration
	// Shortened is true if the handler asked for a longer delay.
	Shortened bool
}

func (e SnoozeError) Error() string { return fmt.Sprintf("fencepost: snoozed for %s", e.Delay) }

// CancelError asks the worker to end the job as cancelled.
type CancelError struct{ Reason error }

func (e CancelError) Error() string { return e.Reason.Error() }

func (e CancelError) Unwrap() error { return e.Reason }

// ItemsError is the failure of some items of a ledger call that has many.
type ItemsError struct {
	Text string
	Errs []error
	// ByJob has the errors of the items that are jobs of a batch, by the job's id.
	ByJob map[int64]error
}

func (e *ItemsError) Error() string { return e.Text }

func (e *ItemsError) Unwrap() []error { return e.Errs }

// PanicError is a panic, or a call of runtime.Goexit, in the user's code.
type PanicError struct{ Text string }

func (e PanicError) Error() string { return e.Text }

// Panicked must be called while the panic's stack is still there. The value is
// cut short so that the stack fits in the history too.
func Panicked(value any) error {
	return PanicError{fmt.Sprintf("panic: %.1000s\n\n%s", input.Message(fmt.Sprint(value)), debug.Stack())}
}
