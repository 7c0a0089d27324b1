// This test imports Fencepost as an application would. It may download modules.
package importer_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const program = `package main

import (
	_ "github.com/prometheus/client_golang/prometheus"
	_ "go.opentelemetry.io/otel"

	_ "github.com/fencepost-go/fencepost/ledger"
	_ "github.com/fencepost-go/fencepost/worker"
)

func main() {}
`

func TestImportingFencepostUpgradesNoTelemetryLibrary(t *testing.T) {
	t.Parallel()
	versions := map[string]string{"go.opentelemetry.io/otel": "v1.38.0", "github.com/prometheus/client_golang": "v1.22.0"}
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = dir
		var stderr strings.Builder
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("go %s: %v\n%s", args, err, &stderr)
		}
		return strings.TrimSpace(string(out))
	}
	run("mod", "init", "example.com/app")
	run("mod", "edit", "-require=github.com/fencepost-go/fencepost@v0.0.0", "-replace=github.com/fencepost-go/fencepost="+root)
	for module, version := range versions {
		run("mod", "edit", "-require="+module+"@"+version)
	}
	run("mod", "tidy")
	run("vet", ".")
	for module, want := range versions {
		if got := run("list", "-m", "-f", "{{.Version}}", module); got != want {
			t.Errorf("%s moved from %s to %s", module, want, got)
		}
	}
}
