package dashboard

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
)

//go:embed assets templates
var files embed.FS

// A view is the data of one page. It names its template and fills in the frame.
type view interface {
	frame() *page
}

// page is what the layout needs. Every view embeds it.
type page struct {
	template string
	status   int
	// redirect, if set, is the route to go to instead.
	redirect string
	// noticeOutdated is set if what the address says of the last action is no longer so.
	noticeOutdated bool

	Title string
	// Section is the entry of the navigation that the page belongs to.
	Section string
	// Live is set on pages that the script refreshes.
	Live bool
	// Problem says what was wrong with the input that the page shows again.
	Problem string
	// List is the query of the list of calls in doubt that the operator is working through.
	List string

	// Schema is empty for the default one.
	Schema string

	Base         string
	AssetVersion string
	CanWrite     bool
	Notice       string
	Now          time.Time
	InDoubt      admin.Count
}

func (p *page) frame() *page { return p }

// URL links to a route, with query parameters as pairs. Empty ones are left out.
func (p *page) URL(route string, pairs ...string) string {
	return p.Base + withQuery(route, pairs...)
}

// When shows a time relative to the database's clock, and in full on hover.
func (p *page) When(t time.Time) moment {
	return moment{Machine: t.UTC().Format(time.RFC3339), Stamp: stamp(t), Relative: relative(p.Now, t)}
}

// Call pairs an effect with the page, for a template that needs both.
func (p *page) Call(e admin.Effect) *entryView { return &entryView{page: *p, Effect: e} }

type moment struct{ Machine, Stamp, Relative string }

func withQuery(route string, pairs ...string) string {
	query := url.Values{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	if len(query) == 0 {
		return route
	}
	return route + "?" + query.Encode()
}

// site holds the parsed templates, one set for each page.
type site struct {
	pages        map[string]*template.Template
	assetVersion string
}

func loadSite() (site, error) {
	s := site{pages: map[string]*template.Template{}}
	funcs := template.FuncMap{
		"line": line, "lines": lines, "brief": brief, "json": prettyJSON,
		"number": number, "plural": plural, "span": span, "stamp": stamp,
		"jobBadge": jobBadge, "effectBadge": effectBadge, "writerName": writerName, "canRetry": canRetry, "canCancel": canCancel,
		"waitBadge": waitBadge, "canRunNow": canRunNow, "hasDeadline": hasDeadline,
		"actor": display.Actor, "words": display.Words[string], "outlook": display.Outlook[admin.Outlook],
		"cause": cause, "fields": fields, "failureBadge": failureBadge, "listRoute": listRoute, "filterRoute": filterRoute,
		"canRetryAll": canRetryAll, "canCancelAll": canCancelAll, "canRunAllNow": canRunAllNow,
		"join": strings.Join, "long": func(n int) int64 { return int64(n) },
	}
	digest := sha256.New()
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
		case path.Dir(name) == "assets":
			var content []byte
			content, err = files.ReadFile(name)
			digest.Write(content)
		case path.Dir(name) == "templates":
			s.pages[strings.TrimSuffix(entry.Name(), ".html")], err = template.New("layout.html").Funcs(funcs).
				ParseFS(files, "templates/shared/*.html", name)
		}
		return err
	})
	s.assetVersion = fmt.Sprintf("%.6x", digest.Sum(nil))
	return s, err
}

// render buffers the page, so that an error cannot leave half of one on screen.
func (s site) render(w http.ResponseWriter, v view) error {
	p := v.frame()
	p.AssetVersion = s.assetVersion
	var body bytes.Buffer
	if err := s.pages[p.template].Execute(&body, v); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if p.status != 0 {
		w.WriteHeader(p.status)
	}
	_, _ = body.WriteTo(w) // fails only if the reader has left
	return nil
}

func (s site) serveAsset(w http.ResponseWriter, r *http.Request) {
	// Stated here because the system's MIME table may be wrong, and sniffing is off.
	contentType, ok := map[string]string{
		"style.css": "text/css; charset=utf-8",
		"live.js":   "text/javascript; charset=utf-8",
		"icon.svg":  "image/svg+xml",
	}[r.PathValue("name")]
	if !ok {
		http.NotFound(w, r)
		return
	}
	if r.URL.Query().Get("v") == s.assetVersion {
		w.Header().Set("Cache-Control", "private, max-age=31536000, immutable")
	}
	w.Header().Set("Content-Type", contentType)
	http.ServeFileFS(w, r, files, "assets/"+r.PathValue("name"))
}
