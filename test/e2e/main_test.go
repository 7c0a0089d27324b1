package e2e_test

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// Most tests hold leases of an hour, and end them by changing data. These are for
// the ones that need time to pass.
const (
	shortLease = 3 * time.Second
	// keptLease must not be lost, even where a loaded machine takes seconds to dial.
	keptLease = 6 * time.Second
)

func TestMain(m *testing.M) {
	if url := os.Getenv(childEnv); url != "" {
		os.Exit(childMain(url))
	}
	// These tests mostly wait, so the number of cores is too low a default. The command line still wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	testdb.Main(m)
}
