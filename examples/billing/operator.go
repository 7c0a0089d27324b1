package main

import (
	"context"
	"encoding/json"

	"github.com/fencepost-go/fencepost/admin"
)

// operate plays the person on call, and returns how many calls it resolved. A
// real one would wait for Stripe's word before saying that a 500 charged nothing.
func (d *demo) operate(ctx context.Context) (resolved int, err error) {
	calls, err := admin.ListInDoubt(ctx, d.pool, admin.Paging{})
	if err != nil {
		return 0, err
	}
	for _, call := range calls.Items {
		job, err := admin.GetJob(ctx, d.pool, call.JobID)
		if err != nil {
			return resolved, err
		}
		if job.State != admin.StateDead {
			continue // its next attempt will ask the provider
		}
		answer, err := d.investigate(call)
		if err != nil {
			return resolved, err
		}
		if _, err := admin.Resolve(ctx, d.pool, call.Scope, call.Key, answer); err != nil {
			return resolved, err
		}
		resolved++
		d.say("%s is IN DOUBT and its job parked; an operator answers %s: %s", call.Scope, answer.Outcome, answer.Note)
	}
	return resolved, nil
}

// investigate looks for a call in the provider's records.
func (d *demo) investigate(call admin.Effect) (admin.Answer, error) {
	for _, intent := range d.provider.Intents() {
		if intent.Metadata["idempotency_key"] != call.IdempotencyKey {
			continue
		}
		payment := Payment{ID: intent.ID}
		if !intent.Charged() {
			payment.Declined = intent.LastError.DeclineCode
		}
		result, err := json.Marshal(payment)
		return admin.Answer{Outcome: admin.Happened, Result: result, Note: "the provider has " + intent.ID}, err
	}
	return admin.Answer{Outcome: admin.DidNotHappen, Note: "the provider has no such charge"}, nil
}
