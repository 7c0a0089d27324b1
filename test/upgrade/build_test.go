package upgrade_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

const (
	releasedCommit = "1e8ff35243a0926dd3d99a6ced0278d113fe414f"
	notRun         = "NOT RUN: the upgrade test needs git, and a clone that has commit " + releasedCommit + "; try git fetch --unshallow"
	root           = "../.."
)

var hasHistory = exec.Command("git", "cat-file", "-e", releasedCommit).Run() == nil

func TestMain(m *testing.M) {
	if !hasHistory {
		fmt.Println(notRun)
	}
	testdb.Main(m)
}

// release is the application, built against one version of Fencepost.
type release struct{ name, program string }

func build(t *testing.T, name, module string) release {
	t.Helper()
	r := release{name, filepath.Join(t.TempDir(), name+".exe")}
	cmd := exec.CommandContext(t.Context(), "go", "build", "-C", module, "-buildvcs=false", "-o", r.program, "./test/upgrade/app")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build the %s release: %v\n%s", name, err, out)
	}
	return r
}

// releasedTree returns a directory that holds the released commit, and this tree's application.
func releasedTree(t *testing.T) string {
	t.Helper()
	archive, err := exec.CommandContext(t.Context(), "git", "-C", root, "archive", "--format=zip", "-0", releasedCommit).Output()
	harness.Must(t, err)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	harness.Must(t, err)
	dir := t.TempDir()
	harness.Must(t, os.CopyFS(dir, files))
	harness.Must(t, os.CopyFS(filepath.Join(dir, "test/upgrade/app"), os.DirFS("app")))
	return dir
}
