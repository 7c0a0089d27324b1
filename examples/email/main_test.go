package main

import (
	"io"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestAWithheld250IsInDoubtAndThePolicyDecides(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Error(err)
	}
	want := regexp.MustCompile(`(?s)` + strings.Join([]string{
		`default +stores it, cuts before the 250 +2 +2 +1 +completed`,
		`AtMostOnce +stores it, cuts before the 250 +1 +1 +1 +parked`,
		`AtMostOnce +loses it, cuts before the 250 +1 +0 +0 +parked`,
		`AtMostOnce +says 451 to RCPT, once +2 +1 +1 +completed`,
		`AtMostOnce +says 550 to RCPT +1 +0 +0 +dead`,
		`An operator looks`,
		`AtMostOnce +stores it, cuts before the 250 +1 +1 +1 +completed`,
		`AtMostOnce +loses it, cuts before the 250 +2 +1 +1 +completed`,
	}, `.*`))
	if !want.MatchString(out.String()) {
		t.Errorf("the output is:\n%s", &out)
	}
}

func TestAReplyToTheFinalDotLeavesNoDoubt(t *testing.T) {
	t.Parallel()
	if err := play(t.Context(), testdb.New(t), io.Discard, []scene{
		{kind: Receipt, trouble: cutLate, before: outcome{1, 1, "completed"}},
		{kind: Reminder, trouble: cutLate, before: outcome{1, 1, "completed"}},
		{kind: Reminder, trouble: full, before: outcome{2, 1, "completed"}},
		{kind: Reminder, trouble: "not an address", before: outcome{0, 0, "dead"}},
	}); err != nil {
		t.Error(err)
	}
}

func TestAnUnreachableServerLeavesNoDoubt(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	pool := testdb.New(t)
	w, err := newWorker(pool, listener.Addr().(*net.TCPAddr).Port)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Reminder.Enqueue(t.Context(), pool, Email{To: "a@" + domain}, worker.MaxAttempts(3)); err != nil {
		t.Fatal(err)
	}
	if err := w.Drain(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := testdb.Value[string](t, pool, "SELECT state || ' after ' || tries FROM fencepost.side_effects"); got != "not_applied after 3" {
		t.Errorf("the call is %s", got)
	}
}

func TestAnUnexpectedCopyFailsTheRun(t *testing.T) {
	t.Parallel()
	err := play(t.Context(), testdb.New(t), io.Discard, []scene{{kind: Receipt, trouble: cutStored, before: outcome{2, 1, "completed"}}})
	if err == nil || !strings.Contains(err.Error(), "got {tries:2 copies:2") {
		t.Errorf("play returned %v", err)
	}
}
