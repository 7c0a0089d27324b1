// Fencepost migrates, inspects and controls a Fencepost database from a terminal
// or a script. Run "fencepost help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
)

func init() {
	cobra.EnableCaseInsensitive = true
	cobra.EnableCommandSorting = false
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := &app{
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv,
		canAsk: term.IsTerminal(int(os.Stdin.Fd())), canRedraw: term.IsTerminal(int(os.Stderr.Fd())),
	}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// app is one invocation. Results go to stdout; questions, progress, hints and
// errors go to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string
	// canAsk and canRedraw say whether stdin and stderr are terminals.
	canAsk, canRedraw bool

	databaseURL, operator string
	json, yes             bool
	// schema is what --schema names, or nil.
	schema *store.Schema

	pool *pgxpool.Pool
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// run carries out a command line and returns the exit status.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.root()
	began := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		began = true
		// An unset variable must not send a command to another database than was meant.
		if url := root.Flag("database-url"); url.Changed && a.databaseURL == "" && a.getenv("DATABASE_URL") != "" {
			return usagef("--database-url is empty; leave it out to use DATABASE_URL")
		}
		cmd.SetContext(a.signed(cmd))
		if flag := root.Flag("schema"); flag.Changed {
			if a.schema = new(store.SchemaNamed(flag.Value.String())); a.schema.Err() != nil {
				return usagef("--schema: %w", a.schema.Err())
			}
		}
		return refuseSlips(cmd, args)
	}
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	cmd, err := root.ExecuteContextC(ctx)
	if a.pool != nil {
		a.pool.Close()
	}
	if err == nil {
		return 0
	}
	a.complain(err)
	if _, misused := errors.AsType[usageError](err); misused || !began || errors.Is(err, admin.ErrInvalid) {
		fmt.Fprintf(a.stderr, "Run %q for usage.\n", cmd.CommandPath()+" --help")
		return exitUsage
	}
	return exitFailure
}

func (a *app) complain(err error) {
	text := err.Error()
	switch {
	case errors.Is(err, context.Canceled):
		text = "interrupted: " + text
	case store.SchemaMissing(err):
		text = a.migrateFirst()
	}
	text = strings.ReplaceAll(strings.TrimPrefix(text, "fencepost: "), ": fencepost: ", ": ")
	fmt.Fprintln(a.stderr, "fencepost:", safeLines(withoutPasswords(strings.TrimSpace(text)), "  "))
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "fencepost",
		Short: "Migrate, inspect and control a Fencepost database",
		Long: `Migrate, inspect and control a Fencepost database.

The database is named by --database-url, or else by DATABASE_URL, or else by
PGHOST, PGDATABASE and the other variables that psql reads. With the keys of an
encrypted database in FENCEPOST_KEYS, commands decrypt what they show and encrypt
what they store.`,
		Example: `  fencepost doctor                             # is anything stuck?
  fencepost effects list --scope invoice:42    # was it charged, and by which attempt?
  fencepost effects list --in-doubt            # which calls wait for an answer?`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.databaseURL, "database-url", "", "PostgreSQL connection `URL` (default $DATABASE_URL)")
	flags.StringVar(&a.operator, "operator", "", "your `name`, for the audit log (default $FENCEPOST_OPERATOR, or else $USER)")
	flags.String("schema", "", "the `name` of the service's schema (default: the URL's fencepost.schema, or else fencepost)")
	flags.BoolVar(&a.json, "json", false, "print JSON instead of tables")
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask before a bulk or destructive action")
	root.AddCommand(a.statsCommand(), a.doctorCommand(), a.searchCommand(), a.jobsCommand(), a.effectsCommand(), a.queuesCommand(),
		a.schedulesCommand(), a.enqueueCommand(), a.signalCommand(), a.eraseCommand(), a.auditCommand(), a.migrateCommand(), a.dashboardCommand())
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.HasSubCommands() {
			requireSubcommand(cmd)
		}
	}
	offerNotes(root)
	checkValues(root)
	root.SetFlagErrorFunc(flagError)
	return root
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	cmd.AddCommand(commands...)
	return cmd
}

// requireSubcommand makes a misspelt subcommand an error. Left to itself, cobra
// would print help and exit with status 0.
func requireSubcommand(cmd *cobra.Command) {
	cmd.Args = cobra.ArbitraryArgs
	cmd.FParseErrWhitelist.UnknownFlags = true // they belong to the command that was meant
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var names []string
		for _, sub := range cmd.Commands() {
			names = append(names, sub.Name())
		}
		if len(args) == 0 {
			return usagef("%s needs a command: %s", cmd.Name(), strings.Join(names, ", "))
		}
		return usagef("%s has no command %q; it has %s", cmd.Name(), args[0], strings.Join(names, ", "))
	}
}

func version() string {
	module := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s, schema %d", module, store.Version)
}
