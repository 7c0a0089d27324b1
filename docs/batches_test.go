package docs_test

import (
	"context"
	"errors"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

type (
	message   struct{ ID, To string }
	bulkMail  struct{ To, MessageID string }
	bulkReply struct {
		ID  string
		Err error
	}
)

// bulkProvider accepts one mail, refuses the next, and then loses its connection.
type bulkProvider struct{}

func (bulkProvider) SendAll(_ context.Context, mails []bulkMail) ([]bulkReply, error) {
	return []bulkReply{{ID: mails[0].MessageID}, {Err: errors.New("the mailbox is full")}}, errors.New("connection reset")
}

func (provider bulkProvider) sendBatch(ctx context.Context, jobs []worker.Job[message]) error {
	var valid []worker.Job[message]
	for _, j := range jobs {
		if j.Args.To == "" {
			worker.SetOutcome(ctx, j, retry.Permanent(errors.New("the message has no recipient")))
		} else {
			valid = append(valid, j)
		}
	}
	_, err := ledger.ExternalEach(ctx, "send", valid,
		func(j worker.Job[message]) string { return "message:" + j.Args.ID },
		func(ctx context.Context, pending []ledger.Pending[worker.Job[message], string]) error {
			var mails []bulkMail
			for _, p := range pending {
				mails = append(mails, bulkMail{To: p.Item.Args.To, MessageID: p.IdempotencyKey})
			}
			replies, err := provider.SendAll(ctx, mails)
			for i, reply := range replies {
				if reply.Err != nil {
					pending[i].Fail(ledger.NotApplied(reply.Err))
				} else {
					pending[i].Done(reply.ID)
				}
			}
			return err
		}, ledger.AtMostOnce())
	return err
}

func TestTheBatchOfMailGivesEachJobItsOutcome(t *testing.T) {
	t.Parallel()
	e, kind := harness.New(t), worker.Kind[message]{Name: "mail", MaxAttempts: 1}
	_, err := kind.EnqueueMany(t.Context(), e.DB, []message{{"1", "a"}, {"2", ""}, {"3", "b"}, {"4", "c"}})
	harness.Must(t, err)
	w := harness.NewWorker(t, e.Pool(), worker.Config{})
	worker.HandleBatch(w, kind, worker.Batch{}, bulkProvider{}.sendBatch)
	harness.Drain(t, w)
	e.Want("completed/done dead/ dead/not_applied dead/unknown", `SELECT string_agg(format('%s/%s', j.state, s.state), ' ' ORDER BY j.id)
		FROM fencepost.jobs j LEFT JOIN fencepost.side_effects s ON s.job_id = j.id`)
}
