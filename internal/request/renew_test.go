package request

import (
	"sync/atomic"
	"testing"
	"time"
)

func TestAFrozenRequestIsNotRenewed(t *testing.T) {
	var frozen atomic.Bool
	long := time.Now().Add(-Lease)
	r := renewer{running: map[int64]*Attempt{
		1: {began: long, frozen: freezeFrom(t.Context())},
		2: {began: long, frozen: freezeFrom(WithFreeze(t.Context(), &frozen))},
	}}
	if due := r.due(); len(due) != 2 {
		t.Errorf("%d requests are due before the freeze, want 2", len(due))
	}
	frozen.Store(true)
	if due := r.due(); len(due) != 1 || due[1] == nil {
		t.Errorf("after the freeze, these are due: %v", due)
	}
}
