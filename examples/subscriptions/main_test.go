//go:build unix

package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestTheBooksBalanceWhileWorkersAreKilledAndFrozen(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Error(err)
	}
	for _, want := range []string{
		`KILLED in the debit`, `KILLED in the refund`, `KILLED in the charge`, `is FROZEN`, `is WOKEN`,
		`invoices paid at once +900 of 900`, `came twice +10 of 10`, `cancelled while asleep +10 of 10`, `The books balance`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("the output lacks %q", want)
		}
	}
	t.Log("\n" + out.String())
}
