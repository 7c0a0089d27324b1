package main

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fencepost-go/fencepost/internal/testkit/baseline"
)

// eachCommand visits cmd and every command below it.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		eachCommand(sub, visit)
	}
}

func TestTheCLIKeepsWhatWasReleased(t *testing.T) {
	t.Parallel()
	var lines []string
	eachCommand(new(app).root(), func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		lines = append(lines, path)
		for _, alias := range cmd.Aliases {
			lines = append(lines, path+" alias "+alias)
		}
		cmd.InitDefaultVersionFlag()
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s", path, f.Name, f.Value.Type()))
			if f.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s --%s shorthand -%s", path, f.Name, f.Shorthand))
			}
			if cmd.PersistentFlags().Lookup(f.Name) != nil {
				lines = append(lines, fmt.Sprintf("%s --%s is inherited", path, f.Name))
			}
		})
	})
	baseline.Check(t, "../../test/compat/testdata/cli.txt", lines)
}
