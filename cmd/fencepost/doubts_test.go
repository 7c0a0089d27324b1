package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
)

func TestAnOldCommandCannotAnswerForANewTry(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.env["USER"] = "day"
	charges := sample.ChargeInDoubt(t, c.pool, 1)
	shown := strings.Split(strings.TrimSpace(c.ok("effects", "show", "invoice:1", "charge")), "\n")
	printed := strings.Fields(shown[len(shown)-1] + " -y")[1:]
	seen := printed[5]
	resolve := func(flags ...string) []string {
		return append([]string{"effects", "resolve", "invoice:1", "charge", "-y"}, flags...)
	}
	c.ok(resolve("--did-not-happen", "--operator", "night")...)
	charges.Run()

	for _, stale := range [][]string{printed, resolve("--did-not-happen"), resolve("--did-not-happen", "--seen", seen), resolve("--happened", "--result", `{"id":"a"}`)} {
		c.fails(exitFailure, `night answered "did not happen"`, stale...)
	}
	c.fails(exitFailure, "--idempotency-key "+charges.Sent[0], resolve("--happened", "--result", `{"id":"a"}`)...)
	c.fails(exitUsage, "not a call's revision", resolve("--did-not-happen", "--seen", "1")...)
	mentions(t, c.ok("effects", "resolve", "--idempotency-key", charges.Sent[0], "--did-not-happen", "-y"), "A later try is in doubt")
	c.fails(exitFailure, "Your report is kept", resolve("--happened", "--result", `{"id":"ch_1"}`, "--seen", seen)...)
	if len(charges.Run().Sent) != 2 {
		t.Errorf("sent: %q", charges.Sent)
	}
	id := fmt.Sprint(decoded[admin.Page[admin.AuditEntry]](c, "audit", "--uncleared").Items[0].ID)
	mentions(t, c.ok("effects", "show", "invoice:1", "charge"), "may have happened twice: day reported", "effects clear "+id)
	mentions(t, c.ok("effects", "list"), "in_doubt (may have happened twice)")
	c.ok("effects", "clear", id, "--note", "refunded")
	mentions(t, c.ok("audit", "--by", "day", "--job", "1"), "clear_report", "refunded", "late_report: happened", "ch_1")
	mentions(t, c.ok("jobs", "show", "1"), "did not happen night")
	c.ok("queues", "pause", "mail", "--note", "deploy")
	mentions(t, c.ok("audit", "--action", "pause"), "day", "until resumed mail - deploy")
}

func TestResultsAreQuestionedAndSheetsLoaded(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	charges := sample.ChargeInDoubt(t, c.pool, 4)
	empty := []string{"effects", "resolve", "invoice:4", "charge", "-y", "--happened", "--result", "null"}
	c.fails(exitUsage, `expects {"cents":"integer","id":"string"}`, empty...)
	c.ok(append(empty, "--accept-result")...)
	mentions(t, c.ok("effects", "list", "--outlook", "needs-answer"), "invoice:3 charge in_doubt 3", "needs_answer rev-")

	file := c.file(sample.FillIn(t, c.ok("effects", "export"), [3]string{"happened", `{"id": "ch_1"}`}, [3]string{"no"}))
	mentions(t, c.ok("effects", "load", file, "--dry-run"), "Would record 2 answers")
	c.fails(exitFailure, "have 1 call made again", "effects", "load", file)
	c.expect("dead dead dead queued", states)
	mentions(t, c.typing("y\n").ok("effects", "load", file), "Recorded 2 answers")
	if got := fmt.Sprint(len(charges.Run().Sent), len(charges.Booked)); got != "5 2" {
		t.Errorf("sent and booked: %s", got)
	}
	c.fails(exitFailure, "1 row refused", "effects", "load", "-y", c.file(sample.FillIn(t, c.ok("effects", "export"), [3]string{"happened", "{}"})))
}

func TestSeveralOperatorsCanSignIn(t *testing.T) {
	t.Parallel()
	c, a := cli{t: t}, &app{getenv: func(string) string { return "" }}
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.SetBasicAuth("night", "t:wo")
	r.Header.Set("X-User", "day")
	for _, f := range []signInFlags{
		{usersFile: c.file(byteOrderMark + "# on call\r\nday:one\r\n\r\nnight: t:wo\r\n")},
		{userHeader: "X-User", proxies: "198.51.100.0/24, 192.0.2.1"},
	} {
		e, err := a.expose(t.Context(), dashboardFlags{signInFlags: f, listen: "127.0.0.1:0"})
		must(t, err)
		if e.authorize(r) != dashboard.WriteAccess || e.authorize(httptest.NewRequest(http.MethodGet, "/", nil)) != dashboard.NoAccess {
			t.Errorf("%+v lets the wrong people in", f)
		}
	}
	for want, f := range map[string]signInFlags{
		"go together": {userHeader: "X-User"}, "must be an address": {userHeader: "X-User", proxies: "proxy"},
		"line 1": {usersFile: c.file("day\n")}, "there twice": {usersFile: c.file("day:a\nday:b\n")}, "no user": {usersFile: c.file("\n")},
	} {
		_, err := a.expose(t.Context(), dashboardFlags{signInFlags: f, listen: "127.0.0.1:0"})
		mentions(t, fmt.Sprint(err), want)
	}
}
