// These tests drive the dashboard in Chromium.
package browser_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// The cases share one browser and take turns, since only one tab has the focus.
func TestBrowser(t *testing.T) {
	t.Parallel()
	browser := chromium(t)
	for name, run := range map[string]func(*tab){
		"mouse":          withTheMouse,
		"without script": withoutScript,
		"keyboard":       withTheKeyboard,
		"live":           liveUpdates,
		"hostile text":   hostileText,
		"layout":         layout,
	} {
		t.Run(name, func(t *testing.T) {
			b := openTab(t, browser)
			sample.Seed(t, b.pool)
			run(b)
		})
	}
}

func withTheMouse(b *tab) {
	b.visit("/").click("Review").click("It did not happen…").click("It did not happen: call again")
	b.holds("SELECT state = 'not_applied' FROM fencepost.side_effects WHERE job_id = 2")
	b.click("Dead").click("Retry all").click("Retry 1 dead job")
	b.holds("SELECT array_agg(id ORDER BY id) = '{2,3,4}' FROM fencepost.jobs WHERE state = 'queued'")
	b.click("Overview").click("Pause…").click("Pause the queue")
	b.holds("SELECT count(*) = 1 FROM fencepost.pauses WHERE queue = 'billing'")
	b.sure(saying("The queue is paused"))
}

func withoutScript(b *tab) {
	b.must(proto.EmulationSetScriptExecutionDisabled{Value: true}.Call(b.page))
	withTheMouse(b)
	b.sure(`document.getElementById("live").hidden && document.querySelector(".plot rect") !== null`)
}

func withTheKeyboard(b *tab) {
	b.visit("/").tabTo(".skip").page.Keyboard.MustType(input.Enter)
	b.await(`document.activeElement.id === "main"`)
	b.visit("/").tabTo("[name=q]").write(" idem-2 ").enter().tabTo(`#effects a`).enter().sure(saying("What to do"))
	b.tabTo(`[href*="outcome=happened"]`).enter()
	b.tabTo("[name=result]").write(`{"id": "ch_2"}`).tabTo("[name=note]").write("seen at the provider").enter()
	b.sure(saying("Recorded that the call happened")).sure(saying("seen at the provider"))
	b.holds("SELECT result->>'id' = 'ch_2' FROM fencepost.side_effects WHERE job_id = 2")
	b.visit("/jobs/3").tabTo(`[href$="/retry"]`).enter().tabTo("main button").enter()
	b.holds("SELECT state = 'queued' FROM fencepost.jobs WHERE id = 3")
}

func liveUpdates(b *tab) {
	const refreshNow = `document.dispatchEvent(new Event("visibilitychange"))`
	b.visit("/").tabTo(`[aria-label="Pause billing"]`).page.MustEval("() => { window.held = document.activeElement }")
	// A new row arrives above the focus, and the focused row's own figures change.
	b.exec(`INSERT INTO fencepost.jobs (kind, queue) VALUES ('charge', 'audit');
		UPDATE fencepost.activity SET completed = 4321 WHERE queue = 'billing'`)
	b.await(`document.querySelector("#queue-audit") !== null`)
	b.sure(`document.querySelector("#queue-billing").innerText.includes("4,321")`).sure(saying("4,355 in the last hour"))
	b.sure("document.activeElement === window.held")

	// The link in focus must not turn into its opposite.
	b.exec("INSERT INTO fencepost.pauses (queue, paused_until) VALUES ('billing', 'infinity')")
	b.await(refreshNow + " && " + saying("“billing” is paused"))
	b.sure(`document.activeElement === window.held && window.held.href.includes("/pause")`)

	b.visit("/").tabTo("#live").page.Keyboard.MustType(input.Space)
	b.sure(saying("Updates off"))
	b.sure(`{ const real = fetch; let asked = false; fetch = () => { asked = true }; ` + refreshNow + `; fetch = real; return !asked }`)
	b.page.MustEval("() => { fetch = () => Promise.reject(new TypeError()) }")
	b.page.Keyboard.MustType(input.Space)
	b.await(saying("Out of date"))
}

func hostileText(b *tab) {
	const unharmed = `window.ran === undefined && document.scripts.length === 1 && document.images.length === 1`
	b.visit("/")
	paths := sample.SeedHostile(b.t, b.pool)
	b.await(`document.dispatchEvent(new Event("visibilitychange")) && ` + saying("window.ran"))
	b.sure(unharmed).resize(360, 740)
	for _, path := range paths {
		b.visit(path).sure(saying("<script>window.ran=1</script>")).sure(unharmed).sure(fits)
	}

	// Had the text got through, the policy would stop it, and this test would hear of it.
	if early := b.takeComplaints(); len(early) > 0 {
		b.t.Errorf("the browser complained: %q", early)
	}
	b.sure(`{ const s = document.createElement("script"); s.text = "window.ran = 1"; document.body.append(s); return !window.ran }`)
	testdb.Eventually(b.t, "a policy violation", func() bool {
		return slices.ContainsFunc(b.takeComplaints(), func(c string) bool { return strings.Contains(c, "Content Security Policy") })
	})
}

func layout(b *tab) {
	b.exec("UPDATE fencepost.activity SET completed = completed * 9999, failed = failed * 9999")
	screens := []struct {
		width        int
		scheme, page string
	}{{320, "light", "rgb(246, 246, 243)"}, {1000, "dark", "rgb(17, 21, 20)"}}
	const doubtful = "key=charge&scope=invoice%3A2"
	for i, path := range []string{
		"/", "/jobs", "/dead", "/doubts", "/ledger", "/ledger/entry?" + doubtful, "/jobs/1", "/search?q=2",
		"/ledger/resolve?outcome=happened&" + doubtful, "/queues/pause?queue=billing", "/failures", "/jobs/4", "/jobs/4/move", "/audit",
	} {
		b.visit(path).sure(`document.querySelectorAll("h1").length === 1 && !document.querySelector("[style]")`)
		for _, screen := range screens {
			b.resize(screen.width, 700)
			b.prefer(screen.scheme)
			b.sure(fmt.Sprintf("innerWidth === %d && getComputedStyle(document.body).backgroundColor === %q", screen.width, screen.page))
			b.sure(`document.querySelector(".top form").offsetTop < document.querySelector(".brand").offsetHeight`).shown(fmt.Sprintf("%02d", i))
		}
	}
}
