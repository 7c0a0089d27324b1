package batchsize_test

import (
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/batchsize"
)

func TestASizeShrinksAfterTroubleAndGrowsBack(t *testing.T) {
	t.Parallel()
	s := batchsize.New(10, 100, time.Second)
	for _, step := range []struct {
		what string
		do   func()
		want int
	}{
		{"a quick batch", func() { s.Succeeded(100, 0) }, 100},
		{"a slow batch without rows", func() { s.Succeeded(0, time.Minute) }, 100},
		{"a slow batch", func() { s.Succeeded(80, 2*time.Second) }, 40},
		{"a quick batch that is not full", func() { s.Succeeded(39, 0) }, 40},
		{"a full batch near the budget", func() { s.Succeeded(40, time.Second) }, 40},
		{"a quick, full batch", func() { s.Succeeded(40, 0) }, 80},
		{"a failure", func() { s.Failed(80) }, 20},
		{"another failure", func() { s.Failed(20) }, 10},
	} {
		if step.do(); s.Get() != step.want {
			t.Fatalf("after %s the size is %d, want %d", step.what, s.Get(), step.want)
		}
	}
}
