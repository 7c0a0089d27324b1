package workflow

import (
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/worker"
)

// SendOption adjusts [Signal.Send].
type SendOption struct{ tags []string }

// Tag says whose data a signal's payload is, so that admin.Erase finds it and the copies
// that waiting jobs keep. The rules are those of worker.Tag. A duplicate changes no tags.
func Tag(tags ...string) SendOption { return SendOption{tags} }

func tagsOf(opts []SendOption) (tags input.Tags, err error) {
	for _, opt := range opts {
		if tags, err = tags.With(opt.tags...); err != nil {
			break
		}
	}
	return tags, err
}

// inheriting returns the options for a child, with its parent's tags.
func inheriting(parent *execute.Attempt, opts []worker.Option) []worker.Option {
	if len(parent.Job.Tags) == 0 {
		return opts
	}
	return append([]worker.Option{worker.Tag(parent.Job.Tags...)}, opts...)
}
