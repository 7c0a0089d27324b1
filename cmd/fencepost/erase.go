package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
)

var errNotAllErased = errors.New("some of the tag's data is left; deal with it as listed, and erase again")

func (a *app) eraseCommand() *cobra.Command {
	var tag string
	cmd := &cobra.Command{
		Use: "erase --tag TAG", Short: "Cancel a tag's unfinished work, and erase its data for good",
		Long: `Cancel a tag's unfinished work, and erase its data for good.

It erases args, metadata, results, progress, error text, notes, signals' payloads and
stored responses, and removes the tag's schedules. Tags and keys stay, so that no effect
happens again. It exits with 1 if anything had to be left, and can be run again.`,
		Example: "  fencepost erase --tag customer:42",
		Args:    cobra.NoArgs, PreRunE: refuseBlank("tag"),
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, _ []string) error {
			if tag = strings.TrimSpace(tag); tag == "" {
				return usagef("erase needs --tag")
			}
			if err := a.confirm(ctx, fmt.Sprintf("cancel the unfinished jobs with the tag %q, and erase all of that tag's data for good", tag)); err != nil {
				return err
			}
			done, err := admin.Erase(ctx, pool, tag)
			if errors.Is(err, admin.ErrInvalid) {
				return err
			} else if err == nil && !done.Complete {
				err = errNotAllErased
			}
			return errors.Join(err, show(a, done, func(p *page) { a.describeErasure(p, done) }))
		}),
	}
	cmd.Flags().StringVar(&tag, "tag", "", "the `tag` whose data to erase, such as customer:42")
	return cmd
}

var remedies = map[string]string{
	admin.LeftInDoubt:  `a call is in doubt or in progress; see "fencepost effects list --in-doubt"`,
	admin.LeftUndo:     "an undo has not ended; let it run, or cancel it",
	admin.LeftForUndos: "its ledger rows stay until its undos have ended",
	admin.LeftArriving: "new data keeps getting the tag; stop what adds it",
}

func (a *app) describeErasure(p *page, e admin.Erasure) {
	if e.Complete && e.Jobs+e.Effects+e.Requests+e.Signals+e.Copies+e.AuditEntries == 0 && len(e.Schedules) == 0 {
		p.line("Nothing to erase: no data has the tag %q. Tags are compared byte for byte.", e.Tag)
		return
	}
	p.line("Cancelled %s. Erased %s, %s, %s, %s and %s kept by workflows.", count(e.Cancelled, "job"), count(e.Jobs, "job"),
		count(e.Effects, "ledger row"), count(e.Requests, "request"), count(e.Signals, "signal"), count(e.Copies, "value"))
	if e.AuditEntries > 0 {
		p.line("Cleared the notes and results of %s in the audit log.", count(e.AuditEntries, "action"))
	}
	for _, name := range e.Schedules {
		p.line("Removed schedule %q. If a worker's code declares it, remove it there too.", name)
	}
	if len(e.Left) > 0 {
		p.heading("Not erased")
		p.table("JOB,SCOPE,KEY,WHY", rowsOf(e.Left, func(l admin.Leftover) []string {
			job := ""
			if l.JobID != 0 {
				job = number(l.JobID)
			}
			return []string{job, l.Scope, l.Key, strings.Replace(remedies[l.Reason], "fencepost", a.program(), 1)}
		}))
	}
}
