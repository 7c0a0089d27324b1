package browser_test

import (
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

var screenshots = flag.String("screenshots", "", "save a picture of the pages that the tests look at in this `directory`")

// chromium starts a headless browser that ends with the test.
func chromium(t *testing.T) *rod.Browser {
	t.Helper()
	bin, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("the browser tests need chromium on PATH, or its path in $CHROMIUM: %v", err)
	}
	l := launcher.New().Bin(bin).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("no-first-run").Set("hide-scrollbars").
		Set("disable-background-networking").Set("disable-component-update").Set("disable-sync").
		Set("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	address, err := l.Launch()
	if err != nil {
		t.Fatal(err)
	}
	browser := rod.New().ControlURL(address).NoDefaultDevice().Context(t.Context())
	t.Cleanup(func() {
		l.Kill()
		l.Cleanup()
	})
	if err := browser.Connect(); err != nil {
		t.Fatal(err)
	}
	return browser
}

// A tab shows a dashboard over a private database, mounted under /ops. The test fails if the
// browser reports a script error, a policy violation or a file that did not load.
type tab struct {
	t      *testing.T
	pool   *pgxpool.Pool
	page   *rod.Page
	server *httptest.Server

	mu         sync.Mutex
	complaints []string
}

func openTab(t *testing.T, browser *rod.Browser) *tab {
	t.Helper()
	pool := testdb.New(t)
	handler, err := dashboard.New(pool, dashboard.Config{
		Authorize: dashboard.Loopback(),
		Logger:    slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/ops/", http.StripPrefix("/ops", handler))
	b := &tab{t: t, pool: pool, server: httptest.NewServer(mux)}
	t.Cleanup(b.server.Close)
	page := browser.MustPage()
	b.page = page.Timeout(2 * time.Minute).WithPanic(func(err any) { t.Fatal(err) })
	listen := page.EachEvent(
		func(e *proto.LogEntryAdded) {
			if e.Entry.Level == proto.LogLogEntryLevelError || e.Entry.Level == proto.LogLogEntryLevelWarning {
				b.complain(e.Entry.Text)
			}
		},
		func(e *proto.RuntimeExceptionThrown) { b.complain(e.ExceptionDetails.Text) },
		func(e *proto.RuntimeConsoleAPICalled) { b.complain(fmt.Sprint("console.", e.Type)) },
	)
	go listen()
	t.Cleanup(func() {
		if left := b.takeComplaints(); len(left) > 0 {
			t.Errorf("the browser complained: %q", left)
		}
		_ = page.Close() // fails if the browser has gone first
	})
	b.resize(1280, 800)
	return b
}

func (b *tab) complain(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.complaints = append(b.complaints, text)
}

func (b *tab) takeComplaints() (taken []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken, b.complaints = b.complaints, nil
	return taken
}

func (b *tab) resize(width, height int) { b.page.MustSetViewport(width, height, 1, false) }

func (b *tab) prefer(scheme string) {
	b.must(proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}.Call(b.page))
}

func (b *tab) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *tab) exec(sql string, args ...any) {
	b.t.Helper()
	testdb.Exec(b.t, b.pool, sql, args...)
}

// holds fails the test unless the query selects true.
func (b *tab) holds(boolSQL string) {
	b.t.Helper()
	if !testdb.Value[bool](b.t, b.pool, boolSQL) {
		b.t.Errorf("not true: %s", boolSQL)
	}
}

// loading runs do, and waits for the page that it leads to.
func (b *tab) loading(do func()) *tab {
	loaded := b.page.WaitEvent(&proto.PageLoadEventFired{})
	do()
	loaded()
	return b
}

func (b *tab) visit(path string) *tab {
	return b.loading(func() { b.page.MustNavigate(b.server.URL + "/ops" + path) })
}

// click uses the mouse on the first link or button with this text.
func (b *tab) click(text string) *tab {
	target := b.page.MustElementX(fmt.Sprintf(`(//a|//button)[contains(normalize-space(), %q)]`, text))
	b.must(proto.DOMScrollIntoViewIfNeeded{ObjectID: target.Object.ObjectID}.Call(b.page))
	b.must(b.page.Mouse.MoveTo(*target.MustShape().OnePointInside()))
	return b.loading(func() { b.page.Mouse.MustClick(proto.InputMouseButtonLeft) })
}

// tabTo presses Tab until the focus is on something that matches the selector.
func (b *tab) tabTo(selector string) *tab {
	b.t.Helper()
	for range 60 {
		b.page.Keyboard.MustType(input.Tab)
		if b.page.MustEval(`s => document.activeElement.matches(s)`, selector).Bool() {
			return b.sure(`getComputedStyle(document.activeElement).outlineStyle === "solid"`)
		}
	}
	b.t.Fatalf("Tab never reaches %s", selector)
	return b
}

func (b *tab) write(text string) *tab {
	b.page.MustInsertText(text)
	return b
}

func (b *tab) enter() *tab { return b.loading(func() { b.page.Keyboard.MustType(input.Enter) }) }

func (b *tab) is(expression string) bool { return b.page.MustEval("() => " + expression).Bool() }

func (b *tab) sure(expression string) *tab {
	b.t.Helper()
	if !b.is(expression) {
		b.t.Errorf("at %.100s, not true: %s", b.page.MustInfo().URL, expression)
	}
	return b
}

func saying(text string) string { return fmt.Sprintf("document.body.innerText.includes(%q)", text) }

func (b *tab) await(expression string) {
	b.t.Helper()
	testdb.Eventually(b.t, expression, func() bool { return b.is(expression) })
}

const fits = "document.documentElement.scrollWidth <= document.documentElement.clientWidth"

// shown checks that the page says these things and fits the screen, and can save a picture of it.
func (b *tab) shown(name string, texts ...string) *tab {
	b.t.Helper()
	for _, text := range texts {
		b.sure(saying(text))
	}
	if *screenshots != "" {
		b.save(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", name, b.page.MustEval("() => innerWidth").Int())))
	}
	return b.sure(fits)
}

func (b *tab) fill(field, text string) *tab {
	b.page.MustElement("[name=" + field + "]").MustSelectAllText().MustInput(text)
	return b
}

func (b *tab) save(path string) {
	b.must(os.MkdirAll(filepath.Dir(path), 0o755))
	b.must(os.WriteFile(path, b.page.MustScreenshotFullPage(), 0o644))
}
