package conn

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// SnoozeIfRefused turns the server's refusal of a connection into a snooze, which costs a job
// no attempt. It is for a *sql.DB, whose idle connections a [Borrower] cannot queue for.
func SnoozeIfRefused(err error) error {
	if code := store.Code(err); !refused(err) && code != codeTooManyConnections && code != codeCannotConnectNow {
		return err
	}
	// As text, because a snooze does not count if it is joined with another error.
	return fmt.Errorf("%s: %w", err.Error(), job.SnoozeError{Delay: time.Second + rand.N(time.Second)})
}
