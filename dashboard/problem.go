package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/store"
)

// A refusal is an error whose message is meant for the person at the browser.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Sprintf(format, args...)}
}

// asRefusal also recognises the refusals of package admin.
func asRefusal(err error) (refusal, bool) {
	for reason, status := range map[error]int{
		admin.ErrInvalid: http.StatusBadRequest, admin.ErrNotFound: http.StatusNotFound,
		admin.ErrWrongState: http.StatusConflict, admin.ErrDuplicate: http.StatusConflict,
		admin.ErrInProgress: http.StatusConflict, admin.ErrAlreadyDone: http.StatusConflict,
		admin.ErrStale: http.StatusConflict, admin.ErrBusy: http.StatusConflict,
	} {
		if errors.Is(err, reason) {
			message := strings.TrimPrefix(err.Error(), "fencepost: ")
			first, size := utf8.DecodeRuneInString(message)
			return refusal{status, string(unicode.ToUpper(first)) + message[size:] + "."}, true
		}
	}
	return errors.AsType[refusal](err)
}

type problemView struct {
	page
	Message string
	// Kept is what a form held, if the form cannot be shown again.
	Kept []fact
}

// problem explains an error. Only the log gets the text of an unexpected one,
// which may name hosts and roles.
func (h *handler) problem(r *http.Request, err error) *problemView {
	v := &problemView{page: page{template: "problem", status: http.StatusServiceUnavailable}}
	if refused, ok := asRefusal(err); ok {
		v.status, v.Title, v.Message = refused.status, "That did not work", refused.message
		if v.status == http.StatusNotFound {
			v.Title = "Not found"
		}
		return v
	}
	switch {
	case store.SchemaMissing(err):
		v.Title, v.Message = "The database is not set up", "Fencepost's schema is missing or out of date; "+store.SchemaOf(h.pool).Hint(store.MigrateHint)+"."
	case errors.Is(err, context.DeadlineExceeded):
		v.Title, v.Message = "The database took too long", "It may be overloaded, or a migration may hold a lock. Try again in a moment."
	default:
		v.Title, v.Message = "The database gave an error", "The server's log has the cause. Try again in a moment."
	}
	if r.Method == http.MethodPost {
		v.Message += " The action may have taken effect, so look first."
	}
	if !errors.Is(err, context.Canceled) {
		h.Logger.ErrorContext(r.Context(), "dashboard_failed", "route", r.Pattern, "error", err)
	}
	return v
}

// keepInput shows a refusal of the page's input on the page itself. It returns any other error.
func (p *page) keepInput(err error) error {
	refused, ok := asRefusal(err)
	if !ok {
		return err
	}
	p.status, p.Problem, p.Live = refused.status, refused.message, false
	return nil
}

func nowhere(context.Context, *http.Request) (view, error) {
	return nil, refuse(http.StatusNotFound, "The dashboard has no page at this address.")
}
