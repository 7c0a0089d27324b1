package ledger

import (
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
)

// ErrErased means that the effect happened, and that admin.Erase has since removed its
// result. The function is not run again, and the error is permanent. Package workflow
// and worker.Await return it too, for a payload or a result that has been erased.
var ErrErased = effect.ErrErased

// Tag says whose data the results and errors of the calls are, so that admin.Erase
// finds them. The rules are those of worker.Tag. A later Tag replaces an earlier one,
// so give all the tags at once.
//
// Inside a job or a request, a call's row has the tags of that job or request as well.
func Tag(tags ...string) WithOption {
	return WithOption{func(s *effect.CallerSettings) (err error) {
		s.Tags, err = input.Tags("").With(tags...)
		return err
	}}
}
