package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
)

// An action is asked about on GET and done on POST, at one address. Its target
// stays in that address, because browsers rewrite line breaks in form fields.
type action struct {
	ask func(ctx context.Context, r *http.Request) (*question, error)
	// do returns the route to go to next.
	do func(ctx context.Context, r *http.Request) (string, error)
}

// A question is the page that states an action's consequence and asks for a yes.
type question struct {
	page
	Consequences []string
	Facts        []fact
	// Warnings stand out above the consequences, and Other leads to another form of the question.
	Warnings []string
	Other    link
	Inputs   []textInput
	// Fields names the inputs: "note", "result" (with a note), "payload" or none.
	Fields string
	// Hidden pins the action to what the page showed.
	Hidden map[string]string
	// Answers are the earlier ones for a call, and Shape outlines its result.
	Answers []admin.Resolution
	Shape   string
	// Misfit offers to take a result that does not fit, and OfferNext to go on to the next call.
	Misfit, OfferNext bool
	// Button is empty if there is nothing to confirm.
	Button string
	Tone   string
	Back   string
	Action string
	Form   url.Values
}

type fact struct{ Name, Value string }

// A textInput is a field of one line, with the values that the browser offers for it.
type textInput struct {
	Name, Label, Hint string
	Suggestions       []string
}

func ask(section, title string) page {
	return page{template: "question", Section: section, Title: title}
}

func (a action) show(ctx context.Context, r *http.Request) (view, error) {
	q, err := a.ask(ctx, r)
	if err != nil {
		return nil, err
	}
	q.Action, q.Form = r.URL.RequestURI(), r.PostForm
	return q, nil
}

func (h *handler) writersOnly(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !visitOf(r).canWrite {
			h.send(w, r, h.problem(r, refuse(http.StatusForbidden, "Your access to this dashboard is read-only.")))
			return
		}
		next.ServeHTTP(w, r)
	}
}

func (h *handler) perform(a action) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := readForm(w, r); err != nil {
			h.send(w, r, h.problem(r, err))
			return
		}
		ctx, cancel := actionContext(r)
		defer cancel()
		next, err := a.do(ctx, r)
		if err != nil {
			h.send(w, r, h.askAgain(r, a, err))
			return
		}
		h.Logger.InfoContext(ctx, "dashboard_action", "action", r.URL.RequestURI(), "outcome", next,
			"user", visitOf(r).user, "peer", r.RemoteAddr)
		h.send(w, r, &page{redirect: next})
	}
}

func readForm(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	err := r.ParseForm()
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "The form is over the limit of %d kB, and nothing was changed. Go back to shorten it.", maxFormBytes>>10)
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "The form could not be read: %v.", err)
	}
	return refuseRepeats(r)
}

// askAgain says why an action failed, without losing what was typed.
func (h *handler) askAgain(r *http.Request, a action, cause error) view {
	if more, ok := errors.AsType[unfinished](cause); ok {
		return more.view
	}
	if _, refused := asRefusal(cause); refused {
		if v, err := h.read(r, a.show); err == nil && v.frame().keepInput(cause) == nil {
			return v
		}
	}
	v := h.problem(r, cause)
	for _, name := range []string{"result", "payload", "length", "when", "priority", "note"} {
		if value := r.PostForm.Get(name); value != "" {
			v.Kept = append(v.Kept, fact{"Your " + strings.Replace(name, "when", "time", 1), value})
		}
	}
	return v
}

var errUnconfirmed = refuse(http.StatusBadRequest, "Nothing was changed. Read this page, then confirm.")

// notice words what the last action did. The address carries only a code and
// counts, so that a link cannot put its own words on the page.
func notice(query url.Values) string {
	counts := readTally(query)
	jobs := plural(counts["n"], "job", "jobs")
	text := map[string]string{
		"retried":          "Queued " + jobs + " to run again.",
		"cancelled":        "Cancelled " + jobs + ".",
		"run_now":          "The job was made due.",
		"made_due":         "Made " + jobs + " due.",
		"rescheduled":      "The job was moved.",
		"signalled":        "The signal was sent.",
		"signal_duplicate": "The topic already had this signal, so nothing changed. Its first payload stays.",
		"signal_late":      "The signal was sent, but late: a job's wait for it had already timed out.",
		"paused":           "The queue is paused.",
		"resumed":          "The queue is no longer paused.",
		"happened":         "Recorded that the call happened. " + jobs + " can go on.",
		"did_not_happen":   "Recorded that the call did not happen. " + jobs + " can go on and make it again.",
		"answered":         "Recorded. The caller gets the answer when the request or message is sent again.",
		"agreed":           "The ledger already had this answer, so nothing changed. Any note that you gave is kept.",
		"answered_before":  "That answer was already recorded, and was not recorded twice. This is the call as it stands now.",
		"recorded":         "Recorded. No job was resumed.",
		"reported":         "Your report is kept. The call is marked “may have happened twice”.",
		"cleared":          "The report is cleared.",

		"schedule_ran":        "The schedule enqueued this job.",
		"schedule_ran_before": "The schedule was run after you opened the form, so no second job was added.",
		"schedule_paused":     "Paused the schedule.",
		"schedule_resumed":    "Resumed the schedule.",
	}[query.Get("done")]
	if text != "" {
		text += counts.exceptions()
	}
	return text
}
