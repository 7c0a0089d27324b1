package effect_test

import (
	"testing"

	"github.com/fencepost-go/fencepost/internal/effect"
)

// Providers remember these keys, so a change here would repeat calls after an
// upgrade. The values come from a separate implementation of docs/internals.md.
func TestKeyDerivationIsFrozen(t *testing.T) {
	t.Parallel()
	seed := [16]byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	for _, v := range []struct{ got, want string }{
		{effect.JobKey(seed, 1, "charge"), "fp-37dbbf77d61354b7146d92066e2b0ad9a6ca5494"},
		{effect.JobKey(seed, 1<<53+1, "reçu"), "fp-863b43a7bd6f7bcbece817ff974adc9539180e60"},
		{effect.ScopedKey("", "invoice:42", "charge"), "fp-9e546eb51b28eb86ecf4c179d1d1f182d196b89b"},
		{effect.ScopedKey("staging", "invoice:42", "charge"), "fp-5ecb9f9f4e35f2649bcb63b0912dad3d6ec7ee33"},
		{effect.ScopedKey("", "invoice:4", "2charge"), "fp-a250758df6ad5dcd739534c6d5502c15774460a3"},
		{effect.NextKey("fp-9e546eb51b28eb86ecf4c179d1d1f182d196b89b"), "fp-072d15899514a06a000ca95d97174db7b887c04a"},
	} {
		if v.got != v.want {
			t.Errorf("got %s, want %s", v.got, v.want)
		}
	}
}
