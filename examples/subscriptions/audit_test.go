package main

import (
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) {
	fleet.WorkIfChild(work)
	testdb.Main(m)
}

func TestAuditCatchesWrongBooks(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	testdb.Exec(t, pool, schema)
	sales := map[string]planned{
		"a": {Sale{ID: "a", Cents: 500}, paysAtOnce}, "b": {Sale{ID: "b", Cents: 300}, paysByCheque}, "c": {Sale{ID: "c", Cents: 700}, cancelled},
	}
	for _, c := range []struct {
		name, sql string
		id        string // a sale for which the provider has another record
		record    record
		wrong     string // how the first complaint begins
	}{
		{name: "right"},
		{name: "charged twice", id: "a", record: record{[]string{"charge", "charge"}, 1000}, wrong: "a "},
		{name: "dunned after the cheque", id: "b", record: record{[]string{"decline", "decline"}, 0}, wrong: "b "},
		{name: "not refunded", id: "c", record: record{[]string{"charge"}, 700}, wrong: "c "},
		{name: "too little refunded", id: "c", record: record{[]string{"charge", "refund"}, 1}, wrong: "c "},
		{name: "booked twice", sql: "INSERT INTO entries VALUES (20, 'a', 'payment', 500)", wrong: "a "},
		{name: "not booked", sql: "DELETE FROM entries WHERE id = 2", wrong: "a "},
		{name: "another amount booked", sql: "UPDATE entries SET cents = 299 WHERE what = 'cheque'", wrong: "b "},
		{name: "undone oldest first", sql: "UPDATE entries SET id = 20 WHERE what = 'refund'", wrong: "c "},
		{name: "an invented sale", sql: "INSERT INTO entries VALUES (20, 'd', 'payment', 1)", wrong: "d:"},
		{name: "month left open", sql: "DELETE FROM months", wrong: "the month"},
		{name: "month closed twice", sql: "INSERT INTO months TABLE months", wrong: "the month"},
		{name: "a child not counted", sql: "UPDATE months SET completed = 1", wrong: "the month"},
		{name: "a result not counted", sql: "UPDATE months SET cents = 500", wrong: "the month"},
		{name: "released twice", sql: "UPDATE stock SET units = 101 WHERE item = 'lamp'", wrong: "the stock"},
	} {
		testdb.Exec(t, pool, `DELETE FROM entries; DELETE FROM months; DELETE FROM stock;
			INSERT INTO entries VALUES (1, 'a', 'invoice', 0), (2, 'a', 'payment', 500),
				(3, 'b', 'invoice', 0), (4, 'b', 'reminder', 0), (5, 'b', 'cheque', 300),
				(6, 'c', 'reserve', 0), (7, 'c', 'payment', 700), (8, 'c', 'refund', -700), (9, 'c', 'release', 0);
			INSERT INTO months VALUES ('m', 2, 0, 800); INSERT INTO stock VALUES ('lamp', 100), ('chair', 0);`+c.sql)
		records := map[string]record{"a": {[]string{"charge"}, 500}, "b": {[]string{"decline"}, 0}, "c": {[]string{"charge", "refund"}, 0}}
		records[c.id] = c.record
		f, err := audit(t.Context(), pool, sales, records)
		harness.Must(t, err)
		if (c.wrong == "") != (f.err() == nil) || c.wrong != "" && !strings.HasPrefix(f.wrong[0].Error(), c.wrong) {
			t.Errorf("%s: the audit says: %v", c.name, f.err())
		}
	}
}

func TestARunWithoutItsWorkAndFaultsFails(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	testdb.Exec(t, pool, schema)
	var out strings.Builder
	harness.WantError(t, newDemo(pool, &out).report(t.Context()), "books are wrong", "after refund 3 led to no takeover")
	if strings.Contains(out.String(), "balance") {
		t.Errorf("the report says:\n%s", &out)
	}
}
