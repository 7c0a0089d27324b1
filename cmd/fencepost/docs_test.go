package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var (
	// A command in the docs starts a line, or follows a backquote or a pipe.
	documentedCommand = regexp.MustCompile("(?m)(?:^|`|\\| )fencepost ([^`#|>\n]+)")
	word              = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
)

func readDoc(t *testing.T, name string) string {
	text, err := os.ReadFile("../../docs/" + name)
	must(t, err)
	return string(text)
}

func TestTheDocsCommandsExist(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../../docs/*.md")
	must(t, err)
	commands := 0
	for _, page := range pages {
		name := filepath.Base(page)
		found := documentedCommand.FindAllStringSubmatch(readDoc(t, name), -1)
		commands += len(found)
		for _, match := range found {
			cmd, args, err := new(app).root().Find(word.FindAllString(match[1], -1))
			if err == nil {
				err = cmd.ParseFlags(args)
			}
			if err == nil {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
			if err != nil || cmd.HasSubCommands() {
				t.Errorf("%s: fencepost %s: not a command: %v", name, match[1], err)
			}
		}
	}
	if commands < 30 {
		t.Errorf("the manual shows only %d commands", commands)
	}
}

func TestEveryAlertHasACommand(t *testing.T) {
	t.Parallel()
	alerts := 0
	for section := range strings.SplitSeq(readDoc(t, "alerts.md"), "\n## ") {
		if title, _, _ := strings.Cut(section, "\n"); strings.Contains(section, "```promql") {
			if alerts++; !documentedCommand.MatchString(section) {
				t.Errorf("%q has no command", title)
			}
		}
	}
	if alerts == 0 {
		t.Error("alerts.md has no alerts")
	}
}

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	t.Parallel()
	page := readDoc(t, "command-line.md")
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(page, cmd.CommandPath()) {
			t.Errorf("command-line.md leaves out %q", cmd.CommandPath())
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !strings.Contains(page, "--"+flag.Name) {
				t.Errorf("command-line.md leaves out --%s of %q", flag.Name, cmd.CommandPath())
			}
		})
		if cmd.Name() != "completion" {
			for _, sub := range cmd.Commands() {
				check(sub)
			}
		}
	}
	check(new(app).root())
}

func TestTheProgramLinksNoTestRigsOrTelemetry(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	must(t, err)
	mentions(t, string(deps), "fencepost/admin")
	for _, heavy := range []string{"testcontainers", "embedded-postgres", "internal/testkit/devdb", "internal/testkit/testdb", "opentelemetry"} {
		if strings.Contains(string(deps), heavy) {
			t.Errorf("it links %s", heavy)
		}
	}
}
