//go:build unix

package main

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestTheBooksBalanceThroughEveryFault(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	if err := run(t.Context(), &out, false); err != nil {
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

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (tr *transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.Write(p)
}

func (tr *transcript) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.String()
}

func TestTheDashboardShowsACallInDoubtUntilInterrupted(t *testing.T) {
	t.Parallel()
	var out transcript
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, &out, true) }()
	defer func() {
		interrupt()
		if err := testdb.Receive(t, ended); err != nil || t.Failed() {
			t.Errorf("run returned %v after:\n%s", err, &out)
		}
	}()

	var url string
	testdb.Eventually(t, "the address is printed", func() bool {
		url = regexp.MustCompile(`http://127\.0\.0\.1:\d+/`).FindString(out.String())
		return url != "" || len(ended) > 0
	})
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	shows := func(path, text string) bool {
		reply, err := client.Get(url + path)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = reply.Body.Close() }()
		page, err := io.ReadAll(reply.Body)
		return err == nil && strings.Contains(string(page), text)
	}
	testdb.Eventually(t, "a job is parked", func() bool { return shows("dead", "the outcome of an external call is unknown") })
	testdb.Eventually(t, "its call is in the inbox", func() bool { return shows("doubts", "invoice:inv-0201") })
}
