// Package dashboard serves Fencepost's pages for operators: queues and workers,
// jobs and their attempts, the ledger, and the calls in doubt.
//
// The pages are drawn on the server from embedded files, and work without
// script. Their actions can move money, so [Config.Authorize] has no default.
package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Config adjusts a dashboard. Only Authorize is required.
type Config struct {
	// Prefix is the path that browsers see the dashboard under, such as
	// "/admin/jobs". Requests may arrive with it or have it stripped.
	Prefix string
	// Authorize decides what each request may do: [Loopback], [BasicAuth], [BasicAuthUsers],
	// [ProxyHeader], [AlreadyAuthorized] or a function of your own.
	Authorize Authorizer
	// ReadOnly hides and refuses every action, whatever Authorize grants.
	ReadOnly bool
	// Logger receives a record of each action, and errors. It gets no args,
	// results or notes. The default is slog.Default().
	Logger *slog.Logger
}

const (
	pageTimeout   = 10 * time.Second
	actionTimeout = 2 * time.Minute
	maxQueryBytes = 16 << 10
	maxFormBytes  = 256 << 10
	// maxAtOnce bounds how much of the application's pool the pages can take.
	maxAtOnce = 4

	contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

type handler struct {
	Config
	site
	pool        *pgxpool.Pool
	mux         *http.ServeMux
	origins     *http.CrossOriginProtection
	turns       chan struct{}
	pageTimeout time.Duration
}

// New returns the dashboard. It starts no goroutine and does not reach the
// database until a request comes.
func New(pool *pgxpool.Pool, cfg Config) (http.Handler, error) {
	if pool == nil {
		return nil, errors.New("fencepost: dashboard: the pool is nil")
	}
	if cfg.Authorize == nil {
		return nil, errors.New("fencepost: dashboard: Config.Authorize must say who gets in: Loopback(), AlreadyAuthorized(), " +
			"a function of your own, or BasicAuth with a password and a user that has no colon")
	}
	prefix, prefixErr := cleanPrefix(cfg.Prefix)
	pages, siteErr := loadSite()
	if err := errors.Join(prefixErr, siteErr, store.SchemaOf(pool).Err()); err != nil {
		return nil, fmt.Errorf("fencepost: dashboard: %w", err)
	}
	cfg.Prefix, cfg.Logger = prefix, cmp.Or(cfg.Logger, slog.Default())
	h := &handler{
		Config: cfg, site: pages, pool: pool, mux: http.NewServeMux(), origins: http.NewCrossOriginProtection(),
		turns: make(chan struct{}, maxAtOnce), pageTimeout: pageTimeout,
	}
	for pattern, serve := range h.routes() {
		h.mux.Handle(pattern, serve)
	}
	return h, nil
}

func (h *handler) routes() map[string]http.Handler {
	routes := map[string]http.Handler{
		"GET /assets/{name}": http.HandlerFunc(h.serveAsset),
		"GET /doubts/export": http.HandlerFunc(h.exportDoubts),
		"GET /doubts/load":   h.writersOnly(h.page(askSheet)),
		"POST /doubts/load":  h.writersOnly(http.HandlerFunc(h.loadSheet)),
	}
	for pattern, show := range map[string]pageFunc{
		"/{$}":                h.overview,
		"/jobs":               h.jobs,
		"/jobs/{id}":          h.job,
		"/jobs/{id}/children": h.children,
		"/dead":               h.dead,
		"/failures":           h.failures,
		"/doubts":             h.doubts,
		"/ledger":             h.ledger,
		"/ledger/entry":       h.entry,
		"/schedules":          h.schedules,
		"/audit":              h.audit,
		"/search":             h.search,
		"/":                   nowhere,
	} {
		routes["GET "+pattern] = h.page(show)
	}
	for pattern, a := range map[string]action{
		"/jobs/{id}/retry":   {h.askRetry, h.retry},
		"/jobs/{id}/cancel":  {h.askCancel, h.cancel},
		"/jobs/{id}/run-now": {h.askRunNow, h.runNow},
		"/jobs/{id}/signal":  {h.askSignal, h.signal},
		"/jobs/retry":        h.bulkAction(retryAll),
		"/jobs/cancel":       h.bulkAction(cancelAll),
		"/jobs/run-now":      h.bulkAction(runAllNow),
		"/jobs/{id}/move":    {h.askReschedule, h.reschedule},
		"/queues/pause":      {h.askPause, h.pause},
		"/queues/resume":     {h.askResume, h.resume},
		"/schedules/run-now": {h.askRunSchedule, h.runSchedule},
		"/schedules/pause":   {h.askPauseSchedule, h.pauseSchedule},
		"/schedules/resume":  {h.askResumeSchedule, h.resumeSchedule},
		"/ledger/clear":      {h.askClear, h.clear},
		"/ledger/resolve":    {h.askResolve, h.resolve},
	} {
		routes["GET "+pattern] = h.writersOnly(h.page(a.show))
		routes["POST "+pattern] = h.writersOnly(h.perform(a))
	}
	return routes
}

// A visit is what is known of a request once it has been let in.
type visit struct {
	base     string
	user     string
	canWrite bool
}

type visitKey struct{}

func visitOf(r *http.Request) visit {
	v, _ := r.Context().Value(visitKey{}).(visit)
	return v
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	// Not no-referrer, under which browsers send a null Origin with forms.
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")

	verdict := h.Authorize.decide(r)
	switch {
	case !verdict.allowed():
		verdict.refuse(w)
	case h.origins.Check(r) != nil:
		http.Error(w, "Nothing was changed, because the request came from another site.", http.StatusForbidden)
	case len(r.URL.RawQuery) > maxQueryBytes:
		http.Error(w, fmt.Sprintf("The address is over the limit of %d kB.", maxQueryBytes>>10), http.StatusRequestURITooLong)
	default:
		base, route := locate(h.Prefix, r)
		r = r.Clone(context.WithValue(r.Context(), visitKey{}, visit{base, verdict.user, verdict.access == WriteAccess && !h.ReadOnly}))
		r.URL.Path, r.URL.RawPath = route, ""
		h.mux.ServeHTTP(w, r)
	}
}

// A pageFunc reads what one page shows.
type pageFunc func(ctx context.Context, r *http.Request) (view, error)

func (h *handler) page(show pageFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v, err := h.read(r, show)
		if err != nil {
			v = h.problem(r, err)
		}
		h.send(w, r, v)
	}
}

// read runs show within the time limit, and adds what every page displays.
func (h *handler) read(r *http.Request, show pageFunc) (view, error) {
	if err := refuseRepeats(r); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), h.pageTimeout)
	defer cancel()
	select {
	case h.turns <- struct{}{}:
		defer func() { <-h.turns }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	inDoubt, err := admin.CountInDoubt(ctx, h.pool)
	if err != nil {
		return nil, err
	}
	v, err := show(ctx, r)
	if err != nil {
		return nil, err
	}
	p := v.frame()
	p.InDoubt = inDoubt
	p.Now, err = store.On(h.pool).AdminNow(ctx)
	return v, err
}

func (h *handler) send(w http.ResponseWriter, r *http.Request, v view) {
	p, visit := v.frame(), visitOf(r)
	if p.redirect != "" {
		http.Redirect(w, r, visit.base+p.redirect, http.StatusSeeOther)
		return
	}
	if schema := store.SchemaOf(h.pool); !schema.IsDefault() {
		p.Schema = schema.Name()
	}
	p.Base, p.CanWrite, p.Notice = visit.base, visit.canWrite, notice(r.URL.Query())
	if p.noticeOutdated {
		p.Notice = ""
	}
	if err := h.render(w, v); err != nil {
		h.Logger.ErrorContext(r.Context(), "dashboard_failed", "route", r.Pattern, "error", err)
		http.Error(w, "The page could not be drawn. The server's log has the cause.", http.StatusInternalServerError)
	}
}
