package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/fencepost-go/fencepost/admin"
)

// operate plays the person on call. An answer puts the parked job back to work.
func (o office) operate(ctx context.Context) error {
	calls, err := admin.ListInDoubt(ctx, o.pool, admin.Paging{})
	if err != nil {
		return err
	}
	for _, call := range calls.Items {
		id := fmt.Sprintf("<%s@%s>", call.IdempotencyKey, domain)
		answer := admin.Answer{Outcome: admin.DidNotHappen, Note: "not on the server"}
		if o.server.has(id) {
			result, err := json.Marshal(id)
			if err != nil {
				return err
			}
			answer = admin.Answer{Outcome: admin.Happened, Result: result, Note: "on the server"}
		}
		if _, err := admin.Resolve(ctx, o.pool, call.Scope, call.Key, answer); err != nil {
			return err
		}
		fmt.Fprintf(o.out, "  %s is %s: %s\n", id, answer.Note, answer.Outcome)
	}
	return nil
}
