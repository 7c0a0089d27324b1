package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/internal/store"
)

// maxComplaints is how many bad lines are reported at once.
const maxComplaints = 10

type enqueueFlags struct {
	request
	file, uniqueKey string
	maxAttempts     int
	metadata        []string
	dryRun          bool
}

func (a *app) enqueueCommand() *cobra.Command {
	var f enqueueFlags
	cmd := &cobra.Command{
		Use:   "enqueue [KIND [ARGS]]",
		Short: "Add one job, or many from JSON Lines",
		Long: `Add one job, or many from JSON Lines: all of them or none.

With KIND, each line of --file is one job's args. Without it, each line is an
object with "kind", "args" and any of the options below, written as in
"max_attempts". A line's options override the flags, and its "tags" add to --tag.

The queue and the number of attempts default to what the kind's workers declared.`,
		Example: `  fencepost enqueue charge '{"invoice": 42}'
  fencepost enqueue charge --file invoices.jsonl
  cat jobs.jsonl | fencepost enqueue --file - --yes`,
		Args:    cobra.MaximumNArgs(2),
		PreRunE: refuseBlank("file", "queue"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.finish(cmd, args); err != nil {
				return err
			}
			return a.enqueue(cmd.Context(), &f)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "file", "f", "", "read JSON Lines from this `path`, or from standard input if it is -")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the jobs and store nothing")
	flags.StringVar(&f.Queue, "queue", "", "put the job in this `queue` instead of its kind's")
	flags.IntVar((*int)(&f.Priority), "priority", 0, "from -1000 to 1000; the highest runs first")
	flags.Var(&f.RunAt, "run-at", "start no sooner than this time, such as 2030-01-31T09:00:00Z")
	flags.Var(&f.Delay, "delay", "start no sooner than this long from now, such as 15m")
	flags.IntVar(&f.maxAttempts, "max-attempts", 0, "how often the job may run")
	flags.StringArrayVar(&f.metadata, "metadata", nil, "a `name=value` entry; may be repeated")
	flags.StringArrayVar((*[]string)(&f.Tags), "tag", nil, "a `tag` that says whose job it is, such as customer:42; may be repeated")
	flags.StringVar(&f.uniqueKey, "unique-key", "", "add nothing if an unfinished job of the kind has this `key`")
	flags.Var(&f.UniqueFor, "unique-for", "keep the unique key this long after the job completes")
	flags.BoolVar((*bool)(&f.Debounce), "debounce", false, "give a twin that has not started this job's args and time")
	flags.StringVar((*string)(&f.LimitKey), "limit-key", "", "the `key` that the kind's Limits.Key gives for these args")
	_ = cmd.RegisterFlagCompletionFunc("file", cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)) // the flag exists
	return cmd
}

// finish completes the request from the arguments and the flags that need parsing.
func (f *enqueueFlags) finish(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0 && f.file == "":
		return usagef("enqueue needs a KIND, or --file")
	case len(args) > 0 && strings.TrimSpace(args[0]) == "":
		return usagef("KIND is empty")
	case len(args) == 2 && f.file != "":
		return usagef("give either ARGS or --file, not both")
	case len(args) == 2:
		f.Args = []byte(args[1])
		if err := checkJSON(f.Args); err != nil {
			return usagef(`ARGS: %w; quote it as in '{"id": 1}', or read it with --file`, err)
		}
	}
	if len(args) > 0 {
		f.Kind = strings.TrimSpace(args[0])
	}
	if cmd.Flags().Changed("max-attempts") {
		f.MaxAttempts = new(whole(f.maxAttempts))
	}
	if cmd.Flags().Changed("unique-key") {
		f.UniqueKey = new(key(f.uniqueKey))
	}
	for _, entry := range f.metadata {
		name, value, ok := strings.Cut(entry, "=")
		if !ok {
			return usagef("--metadata %q must be name=value", entry)
		}
		if earlier, given := f.Metadata[name]; given && earlier != value {
			return usagef("--metadata gives %q two values", name)
		}
		if f.Metadata == nil {
			f.Metadata = map[string]string{}
		}
		f.Metadata[name] = value
	}
	return nil
}

type enqueueResult struct {
	Enqueued   int           `json:"enqueued"`
	Duplicates int           `json:"duplicates"`
	Jobs       []enqueuedJob `json:"jobs"`
}

type enqueuedJob struct {
	ID        int64 `json:"id"`
	Duplicate bool  `json:"duplicate"`
}

func (a *app) enqueue(ctx context.Context, f *enqueueFlags) error {
	pool, err := a.connect(ctx)
	if err != nil {
		return err
	}
	declared, err := store.On(pool).DeclaredKinds(ctx)
	if err != nil {
		return err
	}
	p := newPlan(declared)
	if f.file == "" {
		err = p.add(ctx, f.request)
	} else {
		err = a.planFile(ctx, p, f)
	}
	if err != nil {
		return err
	}
	a.warnUndeclared(p)
	if f.dryRun {
		return show(a, map[string]int{"valid": p.jobs}, func(out *page) { out.line("Checked %s; nothing was enqueued.", count(p.jobs, "job")) })
	}
	if f.file != "" && p.jobs > 0 {
		if err := a.confirm(ctx, "enqueue "+count(p.jobs, "job")); err != nil {
			return err
		}
	}
	result, err := a.store(ctx, pool, p)
	if err != nil {
		return err
	}
	return show(a, result, func(out *page) {
		switch {
		case f.file == "" && result.Duplicates > 0:
			out.line("Job %d holds that unique key, so no job was added.", result.Jobs[0].ID)
		case f.file == "":
			out.line("Enqueued job %d.", result.Jobs[0].ID)
		case result.Duplicates > 0:
			out.line("Enqueued %s, and left out %s.", count(result.Enqueued, "job"), count(result.Duplicates, "duplicate"))
		default:
			out.line("Enqueued %s.", count(result.Enqueued, "job"))
		}
	})
}

func (a *app) warnUndeclared(p *plan) {
	var names []string
	for _, b := range p.batches {
		if _, known := p.declared[b.kind.Name]; !known {
			names = append(names, b.kind.Name)
		}
	}
	for _, name := range names[:min(len(names), maxComplaints)] {
		a.note("Warning: no worker has declared kind %q. Check its spelling; its jobs wait until a worker handles it.", name)
	}
	if len(names) > maxComplaints {
		a.note("Warning: the same goes for %s.", count(len(names)-maxComplaints, "more kind"))
	}
}
