package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
)

func (a *app) effectsCommand() *cobra.Command {
	var name effectName
	showCmd := &cobra.Command{
		Use: "show SCOPE KEY", Short: "Show an effect: its result, and the attempt that wrote it",
		Example: "  fencepost effects show invoice:42 charge",
		RunE: a.withPool(func(ctx context.Context, pool *pgxpool.Pool, args []string) error {
			effect, err := name.find(ctx, pool, args)
			if err != nil {
				return err
			}
			kept, err := keptAnswers(ctx, pool, effect)
			if err != nil {
				return err
			}
			return show(a, effect, func(p *page) {
				effectFields(p, effect)
				if keptAnswersTable(p, kept); effect.InDoubt {
					howToResolve(p, effect)
				}
			})
		}),
	}
	name.bind(showCmd)
	return group("effects", "Search the ledger, and answer for calls in doubt", a.listEffectsCommand(), showCmd, a.resolveCommand(),
		a.exportDoubtsCommand(), a.loadAnswersCommand(), a.clearCommand())
}

// effectName names an effect by two arguments, or by the key that its provider saw.
type effectName struct{ idempotencyKey string }

func (n *effectName) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&n.idempotencyKey, "idempotency-key", "", "name the call by this `key` instead of SCOPE and KEY")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if n.idempotencyKey == "" {
			return needs("SCOPE", "KEY")(cmd, args)
		}
		if len(args) > 0 {
			return usagef("give either SCOPE and KEY or --idempotency-key, not both")
		}
		return nil
	}
}

func (n *effectName) find(ctx context.Context, pool *pgxpool.Pool, args []string) (admin.Effect, error) {
	if n.idempotencyKey != "" {
		return admin.GetCall(ctx, pool, n.idempotencyKey)
	}
	return admin.GetEffect(ctx, pool, args[0], args[1])
}

// effectQuery is admin's filter, with a scope that must match in full.
type effectQuery struct {
	admin.EffectFilter
	scope   string
	inDoubt bool
	doubts  admin.DoubtFilter
}

func (a *app) listEffectsCommand() *cobra.Command {
	var q effectQuery
	var paging admin.Paging
	cmd := &cobra.Command{
		Use: "list", Short: "List the ledger's effects", Args: cobra.NoArgs,
		Example: "  fencepost effects list --scope invoice:42\n  fencepost effects list --in-doubt",
		PreRunE: refuseBlank("scope", "scope-prefix", "key", "state"),
	}
	cmd.RunE = a.withPool(func(ctx context.Context, pool *pgxpool.Pool, _ []string) error {
		if err := q.tidy(); err != nil {
			return err
		}
		effects, err := gather(paging, func(p admin.Paging) (admin.Page[admin.Effect], error) { return q.fetch(ctx, pool, p) })
		if err != nil {
			return err
		}
		if q.inDoubt {
			return showList(a, effects, "No effect matches.", doubtTable)
		}
		return showList(a, effects, "No effect matches.", effectTable)
	})
	flags := cmd.Flags()
	flags.StringVar(&q.scope, "scope", "", "only effects in exactly this `scope`")
	flags.StringVar(&q.ScopePrefix, "scope-prefix", "", "only effects whose scope starts with this `text`")
	flags.StringVar(&q.Key, "key", "", "only effects with this `key`")
	flags.Var((*jobID)(&q.JobID), "job", "only effects that the job with this `id` wrote last, or waits for")
	flags.StringVar(&q.State, "state", "", "only effects in this `state`: done, not_applied, calling, unknown")
	flags.BoolVar(&q.inDoubt, "in-doubt", false, "only calls in doubt, oldest first")
	doubtFlags(cmd, &q.doubts)
	suggest(cmd, "state", admin.EffectDone, admin.EffectNotApplied, admin.EffectCalling, admin.EffectUnknown)
	pagingFlags(cmd, &paging)
	return cmd
}

func (q *effectQuery) tidy() error {
	q.State = strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(strings.TrimSpace(q.State)))
	filtered := q.doubts != admin.DoubtFilter{}
	q.inDoubt = q.inDoubt || filtered
	switch {
	case filtered && q.JobID != 0:
		return usagef("--job does not go with --outlook, --since or --until")
	case q.scope != "" && q.ScopePrefix != "":
		return usagef("give either --scope or --scope-prefix, not both")
	case q.inDoubt && q.State != "":
		return usagef("give either --state or --in-doubt, not both")
	case q.State == "in_doubt": // as the table shows it
		q.State, q.inDoubt = "", true
	}
	q.ScopePrefix += q.scope
	return nil
}

func (q *effectQuery) fetch(ctx context.Context, pool *pgxpool.Pool, paging admin.Paging) (found admin.Page[admin.Effect], err error) {
	if q.inDoubt && q.JobID == 0 {
		q.doubts.ScopePrefix, q.doubts.Key = q.ScopePrefix, q.Key
		found, err = admin.FindInDoubt(ctx, pool, q.doubts, paging)
	} else {
		found, err = admin.ListEffects(ctx, pool, q.EffectFilter, paging)
	}
	// invoice:42 must not pass for invoice:4.
	otherScope := func(e admin.Effect) bool { return q.scope != "" && e.Scope != q.scope }
	sortedByScope := q.JobID == 0 && !q.inDoubt && q.State != admin.EffectCalling && q.State != admin.EffectUnknown
	if sortedByScope && slices.ContainsFunc(found.Items, otherScope) {
		found.Next = ""
	}
	found.Items = slices.DeleteFunc(found.Items, func(e admin.Effect) bool {
		return otherScope(e) || q.inDoubt && !e.InDoubt || q.Key != "" && e.Key != q.Key
	})
	return found, err
}

func effectState(e admin.Effect) string {
	state := e.State
	if e.InDoubt {
		state = "in_doubt"
	} else if e.Undone {
		state = "undone"
	}
	if e.MayBeTwice {
		state += " (may have happened twice)"
	}
	return state
}

const effectColumns = "SCOPE,KEY,STATE,JOB,ATTEMPT,TOKEN,UPDATED,RESULT OR ERROR"

func effectTable(p *page, effects []admin.Effect) { p.table(effectColumns, rowsOf(effects, effectRow)) }

func effectRow(e admin.Effect) []string {
	detail := safeJSON(string(e.Result))
	if brief(detail) != detail {
		detail = display.Fields(e.Result) // so that the cut cannot hide a decline
	}
	if e.State != admin.EffectDone || e.ResultLost {
		detail = cause(e.LastError)
	} else if detail == "" && e.Method == "external" {
		detail = "…"
	}
	job, attempt, token := number(e.JobID), number(e.Attempt), number(e.FencingToken)
	if e.JobID == 0 && e.FencingToken == 0 {
		job, attempt, token = "(caller)", "", ""
	} else if e.JobID == 0 {
		job = "(request)"
	}
	return []string{e.Scope, e.Key, effectState(e), job, attempt, token, moment(e.UpdatedAt), brief(detail)}
}

func doubtTable(p *page, calls []admin.Effect) {
	p.table(effectColumns+",OUTLOOK,REVISION", rowsOf(calls, func(e admin.Effect) []string {
		return append(effectRow(e), string(e.Outlook), display.Revision(e.UpdatedAt))
	}))
}

func effectWriter(e admin.Effect) string {
	name := display.Writer(e.JobID, e.FencingToken)
	if e.JobID == 0 && e.FencingToken == 0 {
		return name
	}
	return fmt.Sprintf("%s, attempt %d, fencing token %d", name, e.Attempt, e.FencingToken)
}

func effectFields(p *page, e admin.Effect) {
	state := effectState(e)
	switch {
	case e.ResultLost:
		state += ": it happened, but its result could not be kept"
	case e.InProgress && e.JobID == 0:
		state += ": its caller is making the call now"
	case e.InProgress:
		state += ": a live worker is making the call now"
	}
	p.field("Scope", e.Scope)
	p.field("Key", e.Key)
	p.field("Method", e.Method)
	p.field("State", state)
	p.field("Result", safeJSON(string(e.Result)))
	p.field("Written by", effectWriter(e))
	p.field("Request key", e.RequestKey)
	p.field("Created", moment(e.CreatedAt))
	p.field("Updated", moment(e.UpdatedAt))
	p.field("Idempotency key", e.IdempotencyKey)
	if e.Tries > 0 {
		p.field("Tries", fmt.Sprintf("%d, the first at %s", e.Tries, moment(e.FirstTryAt)))
	}
	p.field("Last error", e.LastError)
	p.field("Parked jobs", joinIDs(e.ParkedJobs))
	p.field("Outlook", display.Outlook(e.Outlook, len(e.StoppedJobs)))
	p.field("Result's shape", e.ResultShape)
	if e.InDoubt {
		p.field("Revision", display.Revision(e.UpdatedAt))
	}
	if len(e.Resolutions) > 0 {
		p.heading("Answers")
		p.table("TIME,ANSWER,OPERATOR,ROLE,IDEMPOTENCY KEY,NOTE", rowsOf(e.Resolutions, func(r admin.Resolution) []string {
			return []string{moment(r.At), string(r.Outcome), r.Operator, r.Role, r.IdempotencyKey, r.Note}
		}))
	}
}

func howToResolve(p *page, e admin.Effect) {
	command := "  " + p.program + " effects resolve --idempotency-key " + shellWord(e.IdempotencyKey) + " --seen " + display.Revision(e.UpdatedAt)
	p.heading("Ask the provider what became of the call in doubt, then answer:")
	p.line("%s --happened --result JSON", command)
	if !e.ResultLost {
		p.line("%s --did-not-happen", command)
	}
}

func joinIDs(ids []int64) string {
	words := make([]string, len(ids))
	for i, id := range ids {
		words[i] = number(id)
	}
	return strings.Join(words, ", ")
}
