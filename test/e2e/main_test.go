package e2e_test

import (
	"flag"
	"os"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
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
