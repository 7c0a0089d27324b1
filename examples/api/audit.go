package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"gorm.io/gorm"
)

// books is the state of the application's tables and of the provider.
type books struct {
	accounts []Account
	deposits []Deposit
	refunds  []Refund
	receipts []Receipt
	payouts  []payout
}

func readBooks(ctx context.Context, db *gorm.DB, payouts []payout) (books, error) {
	b := books{payouts: payouts}
	db = db.WithContext(ctx)
	err := errors.Join(db.Find(&b.accounts).Error, db.Find(&b.deposits).Error, db.Find(&b.refunds).Error, db.Find(&b.receipts).Error)
	return b, err
}

// lines counts how often the books state each fact.
func (b books) lines() map[string]int {
	lines := map[string]int{}
	for _, a := range b.accounts {
		lines[fmt.Sprintf("a balance of %d cents for %s", a.Cents, a.ID)]++
	}
	for _, d := range b.deposits {
		lines[fmt.Sprintf("a deposit of %d cents to %s for %s", d.Cents, d.Account, d.Event)]++
	}
	for _, r := range b.refunds {
		lines[fmt.Sprintf("refund %d of %d cents from %s for %s", r.ID, r.Cents, r.Account, r.Order)]++
	}
	for _, r := range b.receipts {
		lines[fmt.Sprintf("a receipt for refund %d and payout %s", r.RefundID, r.Payout)]++
	}
	for _, p := range b.payouts {
		lines[fmt.Sprintf("payout %s of %d cents for %s", p.ID, p.Cents, p.Order)]++
	}
	return lines
}

// told is the books as they must be if the senders were told the truth. It comes
// from their requests and the answers to them, and from nothing in the database.
type told struct {
	mu sync.Mutex
	books
	complaints []error
}

func (t *told) move(account string, cents int64) {
	t.accounts[slices.IndexFunc(t.accounts, func(a Account) bool { return a.ID == account })].Cents += cents
}

// addDeposit counts an event once, however often it was acknowledged.
func (t *told) addDeposit(d Deposit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.deposits, d) {
		t.deposits = append(t.deposits, d)
		t.move(d.Account, d.Cents)
	}
}

func (t *told) addRefund(r Refund, receipt Receipt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refunds, t.receipts = append(t.refunds, r), append(t.receipts, receipt)
	t.payouts = append(t.payouts, payout{receipt.Payout, refundRequest{r.Order, r.Cents}})
	t.move(r.Account, -r.Cents)
}

// complain notes an answer that should not have been given.
func (t *told) complain(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.complaints = append(t.complaints, fmt.Errorf(format, args...))
}

// audit returns an error for each complaint, and for each fact that the books lack or have too often.
func (t *told) audit(actual books) error {
	surplus := actual.lines()
	for line, n := range t.lines() {
		surplus[line] -= n
	}
	errs := slices.Clone(t.complaints)
	for _, line := range slices.Sorted(maps.Keys(surplus)) {
		switch {
		case surplus[line] > 0:
			errs = append(errs, fmt.Errorf("unexpected: %s", line))
		case surplus[line] < 0:
			errs = append(errs, fmt.Errorf("missing: %s", line))
		}
	}
	return errors.Join(errs...)
}
