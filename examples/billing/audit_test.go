package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/examples/billing/standin"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestAuditCatchesWrongBooks(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	testdb.Exec(t, pool, schema)
	intent := func(id, invoice, status string) standin.Intent {
		return standin.Intent{ID: id, Amount: 500, Status: status, Metadata: map[string]string{"invoice": invoice}}
	}
	provider := []standin.Intent{intent("pi_1", "a", "succeeded"), intent("pi_2", "b", "requires_payment_method")}

	for _, c := range []struct {
		name, sql  string
		extra      []standin.Intent
		wrong      string // the invoice
		duplicates int
	}{
		{name: "right"},
		{name: "charged twice", extra: []standin.Intent{intent("pi_3", "a", "succeeded")}, wrong: "a", duplicates: 1},
		{name: "booked twice", sql: "INSERT INTO payments TABLE payments", wrong: "a", duplicates: 1},
		{name: "two receipts", sql: "INSERT INTO receipts TABLE receipts", wrong: "a", duplicates: 1},
		{name: "not booked", sql: "DELETE FROM payments", wrong: "a"},
		{name: "no receipt", sql: "DELETE FROM receipts", wrong: "a"},
		{name: "another amount booked", sql: "UPDATE payments SET cents = 499", wrong: "a"},
		{name: "another amount charged", sql: "UPDATE invoices SET cents = 499", wrong: "a"},
		{name: "another charge booked", sql: "UPDATE payments SET provider_id = 'pi_9'", wrong: "a"},
		{name: "declined but marked paid", sql: "UPDATE invoices SET status = 'paid'", wrong: "b"},
		{name: "charged but marked declined", sql: "UPDATE invoices SET status = 'declined'", wrong: "a"},
		{name: "left open", sql: "UPDATE invoices SET status = 'open' WHERE id = 'b'", wrong: "b"},
		{name: "charged with no invoice", extra: []standin.Intent{intent("pi_3", "c", "succeeded")}, wrong: "c"},
	} {
		testdb.Exec(t, pool, `DELETE FROM payments; DELETE FROM receipts; DELETE FROM invoices;
			INSERT INTO invoices VALUES ('a', 500, 'paid'), ('b', 500, 'declined');
			INSERT INTO payments VALUES ('a', 'pi_1', 500); INSERT INTO receipts VALUES ('a');`+c.sql)
		f, err := audit(t.Context(), pool, slices.Concat(provider, c.extra))
		if err != nil {
			t.Fatal(err)
		}
		if c.wrong == "" && f.err() != nil || c.wrong != "" && (len(f.wrong) != 1 || !strings.HasPrefix(f.wrong[0].Error(), c.wrong)) {
			t.Errorf("%s: the audit says: %v", c.name, f.err())
		}
		if f.duplicates != c.duplicates {
			t.Errorf("%s: %d duplicates, want %d", c.name, f.duplicates, c.duplicates)
		}
	}
}

func TestARunWithoutItsFaultsFails(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, schema)
	var out strings.Builder
	d := &demo{pool: pool, provider: standin.Start(standin.Options{}), out: &out}
	defer d.provider.Close()
	if err := issue(t.Context(), pool, sampleInvoice(1)); err != nil {
		t.Fatal(err)
	}
	err := d.report(t.Context())
	for _, want := range []string{"books are wrong", "inv-0001", "killed worker", "frozen worker", "woken worker", "looked up", "429", "dropped", "500 after", "500 without"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the report's error lacks %q: %v", want, err)
		}
	}
	if strings.Contains(out.String(), "balance") {
		t.Errorf("the report says:\n%s", &out)
	}
}
