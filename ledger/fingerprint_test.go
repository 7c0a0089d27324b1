package ledger_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
)

type money struct{ cents int }

func TestFingerprintsCompareContentAndNotItsLayout(t *testing.T) {
	t.Parallel()
	a := newEnv(t).start()
	once := func(key string, fingerprint ledger.Option) error {
		return ledger.Once(a.ctx, key, write(key), fingerprint)
	}
	harness.Must(t, once("money", ledger.Fingerprint(money{100})))
	harness.Must(t, once("money", ledger.Fingerprint(money{100})))
	harness.WantIs(t, once("money", ledger.Fingerprint(money{99900})), ledger.ErrMismatch)

	harness.Must(t, once("order", ledger.Fingerprint(json.RawMessage(`{"A":1,"B":2}`))))
	harness.Must(t, once("order", ledger.Fingerprint(struct{ B, A int }{2, 1})))
}

func TestFingerprintsMatchThoseOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	type pair struct{ B, A int }
	harness.Must(t, ledger.Once(a.ctx, "k", write("first"), ledger.Fingerprint(pair{2, 1})))
	e.Want(fmt.Sprintf("%x", sha256.Sum256([]byte(`{"B":2,"A":1}`))), "SELECT fingerprint FROM fencepost.side_effects")

	e.Exec("UPDATE fencepost.side_effects SET content_hash = NULL")
	harness.Must(t, ledger.Once(a.ctx, "k", write("same"), ledger.Fingerprint(pair{2, 1})))
	harness.WantIs(t, ledger.Once(a.ctx, "k", write("other"), ledger.Fingerprint(pair{2, 3})), ledger.ErrMismatch)
	e.wantEntries("first")
}
