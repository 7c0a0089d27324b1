package ledger

import "github.com/fencepost-go/fencepost/internal/effect"

// ErrErased means that the effect happened, and that admin.Erase has since removed its
// result. The function is not run again, and the error is permanent. Package workflow
// and worker.Await return it too, for a payload or a result that has been erased.
var ErrErased = effect.ErrErased

// Tag says whose data the results and errors of the calls are, so that admin.Erase
// finds them. The rules are those of worker.Tag. The tags of one [With] add up,
// and replace those of an earlier With.
//
// Inside a job or a request, a call's row has the tags of that job or request as well.
func Tag(tags ...string) WithOption {
	return WithOption{func(s *effect.CallerSettings) (err error) {
		s.Tags, err = s.Tags.With(tags...)
		return err
	}}
}
