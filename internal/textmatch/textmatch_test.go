package textmatch_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/fencepost-go/fencepost/internal/textmatch"
)

func TestANumberMatchesOnlyItself(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(1, 2))
	typed := []string{"%d", "#%d", "invoice %d", "Invoice:%d", " INVOICE #%d "}
	stored := []string{`%d`, `{"invoice_id": %d}`, `{"Invoice": {"ID": "%d"}}`, `["invoice:%d"]`, `{"note": "paid\ninvoice-%d."}`}
	for range 1000 {
		a, b := r.IntN(3)*210+42, []int{42, 420, 4, 252}[r.IntN(4)]
		q, data := textmatch.Parse(fmt.Sprintf(typed[r.IntN(len(typed))], a)), fmt.Sprintf(stored[r.IntN(len(stored))], b)
		found := len(q.InJSON("args", "charge", data)) > 0
		if found != (a == b) || found && !regexp.MustCompile("(?i)"+q.Pattern()).MatchString(data) {
			t.Fatalf("%v in %s: found is %t", q, data, found)
		}
	}
	if found := textmatch.Parse("invoice 42").InJSON("args", "charge", `{"cents": 42, "invoice": 42.5}`); found != nil {
		t.Errorf("found %q", found)
	}
}

func TestOutlinesDifferOnlyByCause(t *testing.T) {
	t.Parallel()
	for pair, same := range map[[2]string]bool{
		{"invoice 402 of a@example.com: timeout", "invoice 7 of b@example.com: timeout"}:   true,
		{"no customer cus_NffrFeU", "no customer cus_Qa1"}:                                 true,
		{"panic: boom\n\ngoroutine 1 [running]:\na()", "panic: boom\n\ngoroutine 2:\nb()"}: true,
		{"charge: status 402", "charge: status 503"}:                                       false,
		{"charge 1: card_declined", "charge 1: rate_limit"}:                                false,
	} {
		if got := textmatch.Outline(pair[0]) == textmatch.Outline(pair[1]); got != same {
			t.Errorf("%q: alike is %t", pair, got)
		}
	}
}
