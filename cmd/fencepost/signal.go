package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
)

func (a *app) signalCommand() *cobra.Command {
	var file string
	var keep duration
	var tags tagList
	send := &cobra.Command{
		Use: "send NAME TOPIC [PAYLOAD]", Short: "Send a signal to the jobs that wait for it, now or later",
		Long: `Send a signal to the jobs that wait for it, now or later.

PAYLOAD is JSON of the type that the handlers expect, or null if they expect nothing.
The first signal for a name and topic wins, and cannot be replaced. A later one is
reported as a duplicate, and one that a job had stopped waiting for as late.`,
		Example: `  fencepost signal send paid invoice:42 '{"cents": 900}'
  fencepost signal send approved order:7 null`,
		Args: cobra.RangeArgs(2, 3), PreRunE: refuseBlank("file"),
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
			payload, err := a.payload(ctx, args[2:], file)
			if err != nil {
				return err
			}
			sent, err := admin.SendSignal(ctx, pool, admin.Signal{Name: args[0], Topic: args[1], Payload: payload, Tags: tags.trimmed()}, time.Duration(keep))
			if err != nil {
				return err
			}
			return show(a, sent, func(p *page) { describeSent(p, sent, args[0], args[1]) })
		}),
	}
	send.Flags().StringVarP(&file, "file", "f", "", "read the payload from this `path`, or from standard input if it is -")
	send.Flags().Var(&keep, "keep", "keep the signal this long for waits that begin later (default 30 days)")
	send.Flags().StringArrayVar((*[]string)(&tags), "tag", nil, "a `tag` that says whose data the payload is; may be repeated")
	_ = send.MarkFlagFilename("file", "json") // the flag exists
	return group("signal", "Send signals to workflows", send)
}

func (a *app) payload(ctx context.Context, given []string, file string) (text []byte, err error) {
	switch {
	case (len(given) == 0) == (file == ""):
		return nil, usagef("give either PAYLOAD or --file; the payload of a signal without data is null")
	case file == "":
		text = []byte(given[0])
	default:
		if _, text, err = a.readInput(ctx, file); err != nil {
			return nil, err
		}
	}
	text = trimmed(text)
	if err := checkJSON(text); err != nil {
		return nil, usagef(`the payload: %w; quote it as in '{"id": 1}'`, err)
	}
	return text, nil
}

func describeSent(p *page, sent admin.Sent, name, topic string) {
	if sent.Duplicate {
		p.line("Duplicate: topic %q already has signal %q. The first payload stays, and nothing was changed.", topic, name)
	} else {
		p.line("Sent signal %q for topic %q.", name, topic)
	}
	if sent.Late {
		p.line("Late: a job's wait for this signal had already timed out, and will not see it.")
	}
}
