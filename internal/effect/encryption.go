package effect

import (
	"context"
	"fmt"
	"strings"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/store"
)

// namedHandle is what worker.InSchema returns.
type namedHandle interface {
	Schema() store.Schema
	Unwrap() store.RowQuerier
}

// KeysFor returns the keys to use with a database handle of the user's: its own, or else the
// ones that ctx was given, or else those of the job, request or ledger.With around the call.
// In another service's schema those of ctx come first, since that service has to read the value.
func KeysFor(ctx context.Context, db any) *crypt.Keys {
	if named, ok := db.(namedHandle); ok {
		if k, given := crypt.From(ctx); given && named.Schema() != store.SchemaOf(named.Unwrap()) {
			return k
		}
		return KeysFor(ctx, named.Unwrap())
	}
	if k := crypt.Of(db); k != nil {
		return k
	}
	if k, given := crypt.From(ctx); given {
		return k
	}
	switch b := bindingFrom(ctx); {
	case b.owner != nil:
		return b.owner.Env().Keys
	case b.caller != nil:
		return b.caller.Env.Keys
	}
	return nil
}

// KeysFor returns the pool's keys, or else the ones that ctx was given.
func (e *Env) KeysFor(ctx context.Context) *crypt.Keys {
	if e.Keys != nil {
		return e.Keys
	}
	k, _ := crypt.From(ctx)
	return k
}

// stored returns the fingerprint as a row holds it. A hash would confirm a guess at its input, so with keys
// both are encrypted. They go into Content, because the first release would take them in JSON for a mismatch.
func (f Fingerprint) stored(k *crypt.Keys) Fingerprint {
	if k == nil || f == (Fingerprint{}) {
		return f
	}
	return Fingerprint{Content: k.EncryptText(f.JSON + " " + f.Content)}
}

// read returns the effect's row, in plain text.
func (e *effect) read(ctx context.Context, q *store.Queries) (store.GetEffectRow, error) {
	row, err := q.GetEffect(ctx, e.id())
	if err != nil {
		return row, err
	}
	return e.decrypt(ctx, row)
}

// decrypt returns the effect's row with its result, error and fingerprint in plain text.
func (e *effect) decrypt(ctx context.Context, row store.GetEffectRow) (_ store.GetEffectRow, err error) {
	row.LastError = e.keys.ShowText(ctx, row.LastError)
	row.Result, err = e.keys.DecryptJSON(ctx, row.Result)
	if err == nil && crypt.IsText(row.ContentHash) {
		var hashes string
		hashes, err = e.keys.DecryptText(ctx, row.ContentHash)
		row.Fingerprint, row.ContentHash, _ = strings.Cut(hashes, " ")
	}
	if err != nil {
		// Whatever a request's handler makes of this error must not become its stored response.
		e.owner.Calls().addUnsettled(ID(e.id()))
		return store.GetEffectRow{}, fmt.Errorf("the ledger's row: %w", err)
	}
	return row, nil
}
