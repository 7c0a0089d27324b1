//go:build unix

package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestTheBooksBalanceThroughEveryFault(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Error(err)
	}
	for _, want := range []string{
		`it is not Stripe`, `is KILLED`, `is FROZEN`, `is WOKEN`, `may not book inv-\d+: .*\(token_mismatch\)`,
		`inv-0023 is IN DOUBT`, `200 of 200 invoices settled`,
		`invoices +200 \(195 paid, 5 declined\)`, `charges at the provider +195 `, `payments in the books +195 `,
		`receipts +195\n`, `duplicates +0\n`, `takeovers +([2-9]|\d\d+)\n`, `blocked stale writes +[1-9]`, `The books balance`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("the output lacks %q", want)
		}
	}
	if t.Failed() {
		t.Log(out.String())
	}
}
