package workertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/worker"
)

// Enqueued returns the queued jobs of a kind, due or not, oldest first. Given a
// transaction, it sees what that has enqueued. Attempt counts the attempts made
// so far.
func Enqueued[T any](ctx context.Context, db worker.DB, kind worker.Kind[T]) ([]worker.Job[T], error) {
	if db == nil {
		return nil, errors.New("workertest: db is nil")
	}
	if err := input.Label("kind name", kind.Name); err != nil {
		return nil, fmt.Errorf("workertest: %w", err)
	}
	var jobs []worker.Job[T]
	reply, err := store.OneRow(db).QueuedOfKind(ctx, kind.Name)
	if err == nil {
		jobs, err = decodeJobs[T](ctx, effect.KeysFor(ctx, db), reply)
	}
	if err != nil {
		return nil, fmt.Errorf("workertest: read the jobs of kind %q: %w", kind.Name, err)
	}
	return jobs, nil
}

// decodeJobs reads a JSON array of jobs whose args may be encrypted.
func decodeJobs[T any](ctx context.Context, keys *crypt.Keys, stored string) ([]worker.Job[T], error) {
	raw, err := input.Decode[[]worker.Job[json.RawMessage]]([]byte(stored))
	for i := 0; i < len(raw) && err == nil; i++ {
		raw[i].Args, err = keys.DecryptJSON(ctx, raw[i].Args)
	}
	if err != nil {
		return nil, err
	}
	crypt.Show(ctx, keys, &raw) // for a follow-up's metadata
	plain, err := json.Marshal(raw)
	if err != nil {
		return nil, err
	}
	return input.Decode[[]worker.Job[T]](plain)
}

// AssertEnqueued fails the test unless the queued jobs of a kind have exactly
// these args, in this order. With no args it asserts that there is none. Args are
// compared as JSON.
func AssertEnqueued[T any](t testing.TB, db worker.DB, kind worker.Kind[T], want ...T) {
	t.Helper()
	// Not t.Context, which has ended by the time a cleanup runs.
	jobs, err := Enqueued(context.Background(), db, kind)
	got := make([]T, len(jobs))
	for i, job := range jobs {
		got[i] = job.Args
	}
	gotText, gotValue, gotErr := asJSON(got)
	wantText, wantValue, wantErr := asJSON(append([]T{}, want...))
	if err = errors.Join(err, gotErr, wantErr); err != nil {
		t.Errorf("AssertEnqueued: %v", err)
	} else if !reflect.DeepEqual(gotValue, wantValue) {
		t.Errorf("queued jobs of kind %q:\n got %s\nwant %s", kind.Name, gotText, wantText)
	}
}

// asJSON returns args as text, and as a value in which the order of keys is gone.
func asJSON[T any](args []T) (text []byte, value any, err error) {
	if text, err = input.Encode(args); err == nil {
		value, err = input.Decode[any](text)
	}
	return text, value, err
}
