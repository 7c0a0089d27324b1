package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
	"github.com/fencepost-go/fencepost/internal/parse"
)

type resolveFlags struct {
	effectName
	happened, didNotHappen, acceptResult bool
	seen                                 string
	result, resultFile, note             string
}

func (a *app) resolveCommand() *cobra.Command {
	var f resolveFlags
	cmd := &cobra.Command{
		Use: "resolve SCOPE KEY", Short: "Say whether a call in doubt happened, and resume its jobs",
		Long: `Say whether a call in doubt happened, and resume the jobs that wait for it.

After --happened, the handler gets the result that you give, and the call is never
made again. After --did-not-happen, it is made again under a new idempotency key.
A request or another caller outside a job gets the answer when it tries again.
Ask the provider first: neither answer can be taken back.

Give --seen the revision that "effects show" printed when you looked. The answer is
then refused if the call has been answered or sent again since.`,
		Example: `  fencepost effects resolve invoice:42 charge --happened --result '"ch_1"'
  fencepost effects resolve invoice:42 charge --did-not-happen --note "not in the provider's log"`,
		PreRunE: refuseBlank("seen"),
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
			return a.resolve(ctx, pool, &f, args)
		}),
	}
	f.bind(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&f.happened, "happened", false, "the call took effect")
	flags.BoolVar(&f.didNotHappen, "did-not-happen", false, "the call had no effect")
	flags.StringVar(&f.result, "result", "", "what the call would have returned, as `JSON`; null if the handler ignores it")
	flags.StringVar(&f.resultFile, "result-file", "", "read the result from this `path`, or from standard input if it is -")
	flags.StringVar(&f.note, "note", "", "how you found out, for the ledger")
	flags.StringVar(&f.seen, "seen", "", "answer only if the call is still at this `revision`")
	flags.BoolVar(&f.acceptResult, "accept-result", false, "record the result even if it does not fit what the handler expects")
	_ = cmd.MarkFlagFilename("result-file", "json") // the flag exists
	return cmd
}

func (a *app) answer(ctx context.Context, f *resolveFlags) (admin.Answer, error) {
	answer := admin.Answer{Outcome: admin.Happened, Result: []byte(f.result), Note: f.note}
	switch {
	case f.happened == f.didNotHappen:
		return answer, usagef("give either --happened or --did-not-happen")
	case f.didNotHappen && f.result+f.resultFile != "":
		return answer, usagef("a call that did not happen has no result")
	case f.didNotHappen:
		answer.Outcome = admin.DidNotHappen
		return answer, nil
	case (f.result == "") == (f.resultFile == ""):
		return answer, usagef("--happened needs either --result or --result-file; give --result null if the handler ignores the result")
	case f.resultFile != "":
		_, text, err := a.readInput(ctx, f.resultFile)
		if err != nil {
			return answer, err
		}
		answer.Result = trimmed(text)
	}
	if err := checkJSON(answer.Result); err != nil {
		return answer, usagef(`the result: %w; a string needs its quotes, as in '"ch_1"'`, err)
	}
	return answer, nil
}

func (a *app) resolve(ctx context.Context, pool *pgxpool.Pool, f *resolveFlags, args []string) error {
	answer, err := a.answer(ctx, f)
	if err != nil {
		return err
	}
	effect, err := f.find(ctx, pool, args)
	if err != nil {
		return err
	}
	if answer.IfUpdatedAt, err = f.pin(effect); err != nil {
		return err
	}
	if err := f.question(effect, answer); err != nil {
		return err
	}
	if f.seen == "" && effect.Tries > 1 && f.didNotHappen {
		a.note("The call was sent %d times, last at %s. Your answer covers them all.", effect.Tries, moment(effect.UpdatedAt))
	}
	if err := a.confirmAnswer(ctx, effect, answer); err != nil {
		return err
	}
	var done admin.Resolved
	// By an old key, "did not happen" passes as a repeat. That must not read as an answer for the try that is in doubt now.
	stale := f.didNotHappen && effect.InDoubt && !answer.IfUpdatedAt.Equal(effect.UpdatedAt)
	if f.idempotencyKey != "" && !stale {
		done, err = admin.ResolveByIdempotencyKey(ctx, pool, f.idempotencyKey, answer)
	} else {
		done, err = admin.Resolve(ctx, pool, effect.Scope, effect.Key, answer)
	}
	if errors.Is(err, admin.ErrLateReport) {
		a.note(`Your report is kept, and the call is marked "may have happened twice".`)
	}
	if err != nil {
		return err
	}
	return errors.Join(refusalsError(twinRefusals(done.Refused)), show(a, done, func(p *page) {
		switch {
		case !done.Changed:
			p.line("The ledger already says so; nothing was changed.")
			if done.Effect.InDoubt {
				p.line("A later try is in doubt now, under the idempotency key %s.", done.Effect.IdempotencyKey)
			}
		case len(done.Resumed) > 0:
			p.line("Recorded. Resumed %s: %s.", count(len(done.Resumed), "job"), joinIDs(done.Resumed))
		case done.Effect.JobID == 0:
			p.line("Recorded.")
		default:
			p.line("Recorded. No job was resumed.")
		}
		if done.Changed && done.Effect.JobID == 0 {
			p.line("The call was made outside a job, so its caller gets the answer when the request or message is sent again.")
		}
	}))
}

// pin returns the revision that the answer is about. Even without --seen there
// is one, because the call may be made again while the question waits.
func (f *resolveFlags) pin(e admin.Effect) (time.Time, error) {
	if f.seen != "" {
		seen, err := parse.Revision(f.seen)
		if err != nil {
			return seen, usagef("--seen: %w", err)
		}
		return seen, nil
	}
	// Nothing on this command line says which try the operator looked up.
	if n := len(e.Resolutions); n > 0 && f.idempotencyKey == "" && e.InDoubt && e.Resolutions[n-1].Outcome == admin.DidNotHappen {
		last := e.Resolutions[n-1]
		err := fmt.Errorf(`%s answered "did not happen" at %s, and the call was made again, as %s; look that try up, and then add --seen %s`,
			display.Actor(last.Operator, last.Role), moment(last.At), e.IdempotencyKey, display.Revision(e.UpdatedAt))
		if f.happened {
			err = fmt.Errorf("%w\nIf it is the earlier try that happened, name the call with --idempotency-key %s to report that", err, last.IdempotencyKey)
		}
		return time.Time{}, err
	}
	return e.UpdatedAt, nil
}

// question refuses a result that would be recorded, and does not fit what the handler expects.
func (f *resolveFlags) question(e admin.Effect, answer admin.Answer) error {
	current := answer.IfUpdatedAt.Equal(e.UpdatedAt) && (f.idempotencyKey == "" || strings.TrimSpace(f.idempotencyKey) == e.IdempotencyKey)
	if !f.happened || f.acceptResult || !current || e.State == admin.EffectDone && !e.ResultLost {
		return nil
	}
	if err := e.CheckResult(answer.Result); err != nil {
		return fmt.Errorf("%w\nThe handler expects %s. To record this result anyway, add --accept-result", err, e.ResultShape)
	}
	return nil
}

func (a *app) confirmAnswer(ctx context.Context, effect admin.Effect, answer admin.Answer) error {
	if a.canAsk && !a.yes {
		var p page
		effectFields(&p, effect)
		if _, err := io.WriteString(a.stderr, p.text.String()+"\n"); err != nil {
			return err
		}
	}
	what := "did not happen, so that it is made again"
	if answer.Outcome == admin.Happened {
		what = "happened, with the result " + brief(string(answer.Result))
	}
	return a.confirm(ctx, fmt.Sprintf("record that the call with key %q in scope %q %s", effect.Key, effect.Scope, what))
}
