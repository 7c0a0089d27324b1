package dashboard

import (
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/baseline"
)

func TestTheRouteListKeepsWhatWasReleased(t *testing.T) {
	t.Parallel()
	baseline.Check(t, "../test/compat/testdata/routes.txt", Routes())
}
