package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) {
	fleet.WorkIfChild(serve)
	testdb.Main(m)
}

func wantMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	t.Log(text)
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("nothing matches %q", pattern)
		}
	}
}

func TestTheBooksAddUpThroughKillsAndFreezes(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	if err := run(t.Context(), &out, false); err != nil {
		t.Error(err)
	}
	wantMatches(t, out.String(),
		`order-1: .* KILLED .*\n  The sender gets a broken connection`, `order-2: .* KILLED`, `event-4: .* KILLED`,
		`order-3: .* FROZEN .*\n(  .*\n)+  The first server wakes, and answers 409`,
		`event-5: .* FROZEN .*\n(  .*\n)+  The first server wakes, and answers 500`,
		`deposits +22 +22\n`, `refunds +22 +22\n`, `payouts +22 +22  \(and [1-9]\d* resent`, `The audit passed`)
}

func TestTheAuditFailsAClientThatRetriesWithNewKeys(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	err := run(t.Context(), &out, true)
	wantMatches(t, fmt.Sprint(&out, err), `the audit FAILED`,
		`unexpected: payout po_\d+ of 1400 cents for order-2`, `unexpected: refund \d+ of 2100 cents from shop-3`,
		`missing: a balance of 98600 cents for shop-2`)
}

func TestTheAuditCatchesEachViolation(t *testing.T) {
	t.Parallel()
	deposit, refund, receipt := Deposit{Event: "e", Account: "a", Cents: 5}, Refund{1, "a", "o", 3}, Receipt{RefundID: 1, Payout: "p"}
	paid := payout{"p", refundRequest{"o", 3}}
	for want, spoil := range map[string]func(*books, *told){
		"<nil>": func(*books, *told) {},
		"unexpected: a deposit of 5 cents to a for e":     func(b *books, _ *told) { b.deposits = slices.Repeat(b.deposits, 2) },
		"missing: a deposit of 5 cents to a for e":        func(b *books, _ *told) { b.deposits = nil },
		"unexpected: refund 2 of 3 cents from a for o":    func(b *books, _ *told) { b.refunds = append(b.refunds, Refund{2, "a", "o", 3}) },
		"missing: refund 1 of 3 cents from a for o":       func(b *books, _ *told) { b.refunds = nil },
		"unexpected: a receipt for refund 1 and payout p": func(b *books, _ *told) { b.receipts = slices.Repeat(b.receipts, 2) },
		"missing: a receipt for refund 1 and payout p":    func(b *books, _ *told) { b.receipts = nil },
		"unexpected: payout q of 3 cents for o":           func(b *books, _ *told) { b.payouts = append(b.payouts, payout{"q", paid.refundRequest}) },
		"missing: payout p of 3 cents for o":              func(b *books, _ *told) { b.payouts = nil },
		"a wrong answer":                                  func(_ *books, t *told) { t.complain("a wrong answer") },

		"missing: a balance of 12 cents for a\nunexpected: a balance of 9 cents for a": func(b *books, _ *told) { b.accounts[0].Cents -= 3 },
	} {
		senders := &told{books: books{accounts: []Account{{"a", 10}}}}
		senders.addDeposit(deposit)
		senders.addDeposit(deposit)
		senders.addRefund(refund, receipt)
		actual := books{[]Account{{"a", 12}}, []Deposit{deposit}, []Refund{refund}, []Receipt{receipt}, []payout{paid}}
		spoil(&actual, senders)
		harness.WantEqual(t, "the audit's verdict", fmt.Sprint(senders.audit(actual)), want)
	}
}

func TestBadRequestsMoveNoMoney(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	db, sqlDB, err := openGORM(pool)
	harness.Must(t, err)
	defer func() { harness.Must(t, sqlDB.Close()) }()
	harness.Must(t, createTables(t.Context(), db, []Account{{"a", 10}}))
	mux, err := (&server{pool: pool, db: db, sqlDB: sqlDB, accounts: map[string]string{"token": "a"}, webhookSecret: "secret"}).routes()
	harness.Must(t, err)
	api := httptest.NewServer(mux)
	defer api.Close()

	keyless := refundMessage("token", refundRequest{"o", 1})
	keyless.header.Del("Idempotency-Key")
	tooMuch, changed := refundMessage("token", refundRequest{"o", 16}), refundMessage("token", refundRequest{"o", 1})
	changed.header = tooMuch.header
	for _, c := range []struct {
		message
		want int
	}{
		{webhookMessage("secret", Deposit{Event: "e", Account: "a", Cents: 5}), http.StatusNoContent},
		{webhookMessage("secret", Deposit{Event: "e", Account: "a", Cents: 6}), http.StatusUnprocessableEntity},
		{webhookMessage("wrong", Deposit{Event: "f", Account: "a", Cents: 5}), http.StatusForbidden},
		{webhookMessage("secret", Deposit{Event: "f", Account: "a", Cents: -5}), http.StatusBadRequest},
		{webhookMessage("secret", Deposit{Event: "f", Cents: 5}), http.StatusNotFound},
		{refundMessage("wrong", refundRequest{"o", 1}), http.StatusUnauthorized},
		{refundMessage("token", refundRequest{"o", -1}), http.StatusBadRequest},
		{keyless, http.StatusBadRequest},
		{tooMuch, http.StatusPaymentRequired},
		{changed, http.StatusUnprocessableEntity},
	} {
		harness.WantEqual(t, "the status for "+string(c.body), c.try(t.Context(), api.URL).status, c.want)
	}
	testdb.Want(t, pool, "15 1 0", `SELECT concat_ws(' ', cents, (SELECT count(*) FROM deposits), (SELECT count(*) FROM refunds)) FROM accounts`)
}
