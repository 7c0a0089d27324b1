package input

import (
	"fmt"
	"slices"
	"strings"
)

// MaxTags is how many tags one job, request, signal or ledger call may be given. fencepost.checked_tags repeats it.
const MaxTags = 16

// Tags is a checked set of tags as the queries take it: sorted, and one on each line.
type Tags string

// With returns t and more as one set.
func (t Tags) With(more ...string) (Tags, error) {
	for _, tag := range more {
		if err := Label("tag", tag); err != nil {
			return t, err
		}
	}
	all := append(t.List(), more...)
	slices.Sort(all)
	if all = slices.Compact(all); len(all) > MaxTags {
		return t, fmt.Errorf("there are %d tags, counting any that are inherited; the limit is %d", len(all), MaxTags)
	}
	return Tags(strings.Join(all, "\n")), nil
}

// List returns the tags, or nil if there are none.
func (t Tags) List() []string {
	if t == "" {
		return nil
	}
	return strings.Split(string(t), "\n")
}
