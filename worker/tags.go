package worker

import "github.com/fencepost-go/fencepost/internal/effect"

// ErrErased means that admin.Erase has removed the data that was asked for. It is the same value as ledger.ErrErased.
var ErrErased = effect.ErrErased

// Tag says whose job this is, as in Tag("customer:42"). Operators list, cancel, retry and
// erase jobs by tag. Tags add up, to at most 16 of 1 to 128 bytes each, and are compared byte
// for byte. An erasure keeps them, so use an id rather than a name or an address.
//
// The job's children, undos and follow-up inherit its tags. Another job that its
// handler enqueues does not; pass Tag(job.Tags...) for that.
//
// A duplicate leaves its twin's tags alone. With [Debounce], a twin that takes this
// job's args also takes its tags, if it has any, in place of its own.
func Tag(tags ...string) Option {
	return option(func(j *NewJob) (err error) {
		j.options.Tags, err = j.options.Tags.With(tags...)
		return err
	})
}
