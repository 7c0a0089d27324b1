package browser_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
)

// operator opens another tab on the same database, through a dashboard that knows who is asking.
func (b *tab) operator(name string, width int) *tab {
	handler, err := dashboard.New(b.pool, dashboard.Config{Logger: slog.New(slog.DiscardHandler), Authorize: func(r *http.Request) dashboard.Access {
		dashboard.SetOperator(r, name)
		return dashboard.WriteAccess
	}})
	b.must(err)
	other := &tab{t: b.t, pool: b.pool, server: httptest.NewServer(http.StripPrefix("/ops", handler))}
	b.t.Cleanup(other.server.Close)
	page := b.page.Browser().MustPage()
	b.t.Cleanup(func() { _ = page.Close() }) // fails if the browser has gone first
	other.page = page.Timeout(2 * time.Minute).WithPanic(func(err any) { b.t.Fatal(err) })
	other.resize(width, 800)
	return other
}

// front gives the tab the focus.
func (b *tab) front() *tab {
	b.page.MustActivate()
	return b
}

func TestTwoOperatorsOnStalePages(t *testing.T) {
	t.Parallel()
	browser := chromium(t)
	for _, width := range []int{1280, 360} {
		t.Run(fmt.Sprint(width), func(t *testing.T) {
			b := openTab(t, browser)
			charges := sample.ChargeInDoubt(t, b.pool, 5)
			list, form, night := b.operator("day", width), b.operator("day", width), b.operator("night", width)
			list.front().visit("/doubts").shown("doubts", "1 job waits for your answer")
			form.front().visit("/doubts").click("It did not happen…").fill("note", "support has no record")
			night.front().visit("/doubts").click("It did not happen…").fill("note", "not in the log").
				click("Answer and go to the next").shown("next", "The next call in doubt", "invoice:2")
			charges.Run()

			const noButton = `!document.querySelector("main button")`
			form.front().click("It did not happen: call again").shown("stale", "has changed since", "Recorded by night", "support has no record").sure(noButton)
			happened := list.front().page.MustEval(`() => document.querySelector("[href*='outcome=happened']").getAttribute("href")`).Str()
			list.click("It did not happen…").sure(saying("Recorded by night")).sure(noButton)
			if sent := len(charges.Run().Sent); sent != 6 {
				t.Errorf("the provider got %d calls, want 6", sent)
			}

			list.visit(strings.TrimPrefix(happened, "/ops")).shown("late", "Report that the earlier try happened?").
				fill("result", `{"id": "ch_1"}`).click("Report that it happened").shown("twice", "May have happened twice")
			night.front().click("It happened…").fill("result", `{"charge_id": "ch_2"}`).click("Record that it happened").shown("misfit", "would ignore").
				fill("result", `{"id": "ch_2"}`).click("Record that it happened").sure(saying("Recorded that the call happened"))
			night.click("In doubt").shown("reports", "day reported").click("Clear…").fill("note", "refunded ch_1").click("Clear the report")
			loadsASheet(night)
			night.click("Audit").shown("audit", "clear report", "late report: happened", "support has no record")
			if booked := len(charges.Run().Booked); booked != 2 {
				t.Errorf("%d payments were booked, want 2", booked)
			}
		})
	}
}

func loadsASheet(b *tab) {
	reply, err := b.server.Client().Get(b.page.MustElement("[href*=export]").MustProperty("href").Str())
	b.must(err)
	sheet, err := io.ReadAll(reply.Body)
	b.must(errors.Join(err, reply.Body.Close()))
	path := filepath.Join(b.t.TempDir(), "filled.csv")
	b.must(os.WriteFile(path, []byte(sample.FillIn(b.t, string(sheet),
		[3]string{}, [3]string{"happened", `{"id": "ch_3"}`, "on the statement"}, [3]string{"did not happen"}, [3]string{"happened", "null"})), 0o600))
	b.click("Load answers…").page.MustElement("[name=sheet]").MustSetFiles(path)
	b.click("Preview").shown("preview", "Record 2 answers?", "1 row is refused").click("Record the answers").sure(saying("Recorded 2 answers"))
}
