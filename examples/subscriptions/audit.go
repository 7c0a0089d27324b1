package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// account is what the books say about one sale.
type account struct {
	entries        string
	cents, cheques int64
}

// findings compare the books with the provider's records, and both with the sales' stories.
type findings struct {
	// right counts each story's sales that ended as they should.
	right                    map[*story]int
	providerCents, bookCents int64
	wrong                    []error
}

func (f *findings) complain(format string, args ...any) {
	f.wrong = append(f.wrong, fmt.Errorf(format, args...))
}

// audit reads none of Fencepost's tables.
func audit(ctx context.Context, pool *pgxpool.Pool, sales map[string]planned, records map[string]record) (findings, error) {
	f := findings{right: map[*story]int{}}
	accounts := map[string]account{}
	var id string
	var a account
	rows, _ := pool.Query(ctx, `SELECT sale_id, string_agg(what, ' ' ORDER BY id),
		sum(cents)::bigint, coalesce(sum(cents) FILTER (WHERE what = 'cheque'), 0)::bigint FROM entries GROUP BY sale_id`)
	if _, err := pgx.ForEachRow(rows, []any{&id, &a.entries, &a.cents, &a.cheques}, func() error {
		if accounts[id] = a; sales[id].story == nil {
			f.complain("%s: the books have entries for a sale that was never made", id)
		}
		return nil
	}); err != nil {
		return f, err
	}

	var invoices, failed, invoiceCents, lampsGone int64
	for _, id := range slices.Sorted(maps.Keys(sales)) {
		sale, a, rec := sales[id], accounts[id], records[id]
		f.providerCents += rec.cents
		f.bookCents += a.cents - a.cheques
		actions := strings.Join(rec.actions, " ")
		if actions == sale.story.provider && a.entries == sale.story.books && a.cents-a.cheques == rec.cents && (a.cents == 0 || a.cents == sale.Cents) {
			f.right[sale.story]++
		} else {
			f.complain("%s (%s): the provider has [%s] for %s and the books [%s] for %s; they should have [%s] and [%s]",
				id, dollars(sale.Cents), actions, dollars(rec.cents), a.entries, dollars(a.cents), sale.story.provider, sale.story.books)
		}
		if sale.story.kind == Collect.Name {
			invoices++
			invoiceCents += a.cents
		}
		switch sale.story {
		case accountClosed:
			failed++
		case shipped:
			lampsGone++
		}
	}

	var closing, stock string
	if err := pool.QueryRow(ctx, `SELECT (SELECT coalesce(string_agg(concat_ws(' ', completed, failed, cents), ', '), '') FROM months),
		(SELECT coalesce(string_agg(item || ' ' || units, ', ' ORDER BY item), '') FROM stock)`).Scan(&closing, &stock); err != nil {
		return f, err
	}
	if want := fmt.Sprint(invoices-failed, failed, invoiceCents); closing != want {
		f.complain("the month closed with [%s] as its completed jobs, failed jobs and cents; it should have [%s]", closing, want)
	}
	if want := fmt.Sprint("chair 0, lamp ", lamps-lampsGone); stock != want {
		f.complain("the stock is [%s]; it should be [%s]", stock, want)
	}
	return f, nil
}

func (f *findings) err() error {
	if len(f.wrong) == 0 {
		return nil
	}
	return fmt.Errorf("the books are wrong in %d places, such as:\n%w", len(f.wrong), errors.Join(f.wrong[:min(len(f.wrong), 20)]...))
}

func dollars(cents int64) string { return fmt.Sprintf("$%.2f", float64(cents)/100) }
