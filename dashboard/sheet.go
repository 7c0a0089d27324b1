package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/fencepost-go/fencepost/admin"
)

// maxUploadBytes leaves room for a sheet of 4 MiB once its rows are JSON in a form.
const maxUploadBytes = 16 << 20

// sheetView is the upload form, the preview of a sheet, or what loading it did.
type sheetView struct {
	page
	Answers []admin.SheetAnswer
	// Rows carries the rows of a preview to its confirmation.
	Rows    string
	Applied bool
}

func newSheetView() *sheetView {
	return &sheetView{page: page{template: "sheet", Section: "doubts", Title: "Load answers"}}
}

// Count is how many rows have the status.
func (v *sheetView) Count(status admin.RowStatus) (n int64) {
	for _, a := range v.Answers {
		if a.Status == status {
			n++
		}
	}
	return n
}

// Again is how many calls the sheet causes to be made again.
func (v *sheetView) Again() (n int64) {
	for _, a := range v.Answers {
		if a.Status == admin.RowAnswers && a.Answer.Outcome == admin.DidNotHappen {
			n++
		}
	}
	return n
}

func askSheet(context.Context, *http.Request) (view, error) { return newSheetView(), nil }

// loadSheet previews a file, or applies the rows that a preview showed.
func (h *handler) loadSheet(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxUploadBytes)
	v, show := newSheetView(), h.previewSheet
	// All of it fits in memory, so no temporary file is made.
	if err := r.ParseMultipartForm(maxUploadBytes); err != nil {
		h.send(w, r, h.problem(r, refuse(http.StatusBadRequest, "The upload could not be read, and nothing was changed. A sheet may have up to 4 MiB.")))
		return
	}
	if r.PostForm.Has("rows") {
		show = h.applySheet
	}
	ctx, cancel := actionContext(r)
	defer cancel()
	if err := v.keepInput(show(ctx, r, v)); err != nil {
		h.send(w, r, h.problem(r, err))
		return
	}
	h.page(func(context.Context, *http.Request) (view, error) { return v, nil })(w, r)
}

func (h *handler) previewSheet(ctx context.Context, r *http.Request, v *sheetView) error {
	file, _, err := r.FormFile("sheet")
	if err != nil {
		return refuse(http.StatusBadRequest, "Choose a file.")
	}
	rows, err := admin.ReadAnswerSheet(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if v.Answers, err = admin.PreviewAnswerSheet(ctx, h.pool, rows); err != nil {
		return err
	}
	carried, err := json.Marshal(rows)
	v.Rows = string(carried)
	return err
}

func (h *handler) applySheet(ctx context.Context, r *http.Request, v *sheetView) (err error) {
	var rows []admin.SheetRow
	if json.Unmarshal([]byte(r.PostForm.Get("rows")), &rows) != nil {
		return errUnconfirmed
	}
	v.Answers, err = admin.ResolveAnswerSheet(ctx, h.pool, rows)
	v.Applied = true
	h.Logger.InfoContext(ctx, "dashboard_action", "action", r.URL.RequestURI(), "outcome", plural(v.Count(admin.RowAnswers), "answer", "answers"),
		"user", visitOf(r).user, "peer", r.RemoteAddr)
	return err
}
