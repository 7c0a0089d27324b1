package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/fencepost-go/fencepost/internal/display"
	"github.com/fencepost-go/fencepost/internal/parse"
	"github.com/fencepost-go/fencepost/internal/sheet"
)

// The limits on one file of answers.
const (
	maxAnswers    = maxLimit
	maxSheetBytes = 4 << 20
)

// WriteAnswerSheet writes calls in doubt as CSV, with empty columns for the outcome, the result and a note.
// Once those are filled in, [ReadAnswerSheet] reads it. A spreadsheet keeps every cell as text.
func WriteAnswerSheet(w io.Writer, calls []Effect) error {
	rows := [][]string{{
		"idempotency_key", "scope", "key", "first_sent", "last_changed", "tries", "outlook", "last_error", "result_shape", "revision", "outcome", "result", "note",
	}}
	for _, e := range calls {
		var first string
		if !e.FirstTryAt.IsZero() {
			first = display.Web.Time(e.FirstTryAt)
		}
		// The file may be written to a terminal, and its rows are found again by idempotency key.
		text := display.Terminal.Line
		rows = append(rows, []string{
			text(e.IdempotencyKey), text(e.Scope), text(e.Key), first, display.Web.Time(e.UpdatedAt), "sent " + display.Web.Count(int64(e.Tries), "time", "times"),
			string(e.Outlook), text(display.Terminal.Brief(e.LastError)), text(e.ResultShape), display.Revision(e.UpdatedAt), "", "", "",
		})
	}
	return sheet.Write(w, rows)
}

// SheetRow is a row of an answer sheet that has been filled in, with its cells as they were typed.
type SheetRow struct {
	Line           int    `json:"line"`
	IdempotencyKey string `json:"idempotency_key"`
	// Revision stands for the call's UpdatedAt when the sheet was written.
	Revision string `json:"revision"`
	Outcome  string `json:"outcome"`
	Result   string `json:"result,omitempty"`
	Note     string `json:"note,omitempty"`
}

// ReadAnswerSheet returns the rows that have an outcome or a result: up to 1,000, from up to 4 MiB.
// It takes commas, semicolons or tabs, and columns in any order. A file that it cannot read gives [ErrInvalid].
func ReadAnswerSheet(r io.Reader) ([]SheetRow, error) {
	all, err := sheet.Read(r, maxSheetBytes, []string{"idempotency_key", "revision", "outcome"}, []string{"result", "note"})
	if err != nil {
		return nil, invalid(err)
	}
	var rows []SheetRow
	for _, row := range all {
		if c := row.Cells; c["outcome"]+c["result"] != "" {
			rows = append(rows, SheetRow{row.Line, c["idempotency_key"], c["revision"], c["outcome"], c["result"], c["note"]})
		}
	}
	if len(rows) == 0 {
		return nil, refuse(ErrInvalid, `no row has an outcome; write "happened" or "did not happen" in that column`)
	}
	return rows, checkSheetSize(rows)
}

func checkSheetSize(rows []SheetRow) error {
	if len(rows) > maxAnswers {
		return refuse(ErrInvalid, "the sheet has %d answers; the limit is %d, so split it", len(rows), maxAnswers)
	}
	return nil
}

// RowStatus is what a row of an answer sheet does, or did.
type RowStatus string

const (
	// RowAnswers means that the row settles its call.
	RowAnswers RowStatus = "answers"
	// RowAgrees means that the ledger already has this answer.
	RowAgrees RowStatus = "agrees"
	// RowLateReport means that the row is kept as a late report: see [ErrLateReport].
	RowLateReport RowStatus = "late_report"
	// RowRefused means that the row does not change its call.
	RowRefused RowStatus = "refused"
)

// SheetAnswer is a row of an answer sheet, held against the ledger.
type SheetAnswer struct {
	Row    SheetRow  `json:"row"`
	Status RowStatus `json:"status"`
	// Reason goes with a late report or a refusal.
	Reason string `json:"reason,omitempty"`
	// Scope and Key are empty if the row names no call.
	Scope  string `json:"scope,omitempty"`
	Key    string `json:"key,omitempty"`
	Answer Answer `json:"answer"`
	// valid is true if the row can be put to the ledger.
	valid bool
}

// PreviewAnswerSheet says what [ResolveAnswerSheet] would do with each row, and changes nothing.
func PreviewAnswerSheet(ctx context.Context, db DB, rows []SheetRow) ([]SheetAnswer, error) {
	if err := checkSheetSize(rows); err != nil {
		return nil, err
	}
	lines := map[string][]int{}
	for _, row := range rows {
		lines[row.callKey()] = append(lines[row.callKey()], row.Line)
	}
	answers := make([]SheetAnswer, len(rows))
	for i, row := range rows {
		answers[i] = SheetAnswer{Row: row}
		e, err := GetCall(ctx, db, row.callKey())
		if same := lines[row.callKey()]; err == nil && len(same) > 1 {
			err = refuse(ErrInvalid, "lines %d and %d are for the same call; keep one", same[0], same[1])
		}
		if answers[i].Scope, answers[i].Key = e.Scope, e.Key; err == nil {
			answers[i].Answer, err = row.answer(e)
		}
		changed := false
		if answers[i].valid = err == nil; err == nil {
			changed, err = answers[i].Answer.judge(e, row.callKey())
		}
		if err := answers[i].conclude(changed, err); err != nil {
			return nil, err
		}
	}
	return answers, nil
}

// ResolveAnswerSheet answers for each row in a transaction of its own, and a refusal does not stop the others.
// A row is refused if its call has changed since the sheet was written, or its result fails [Effect.CheckResult].
// After an error it returns the rows that were done. Loading a sheet again is harmless.
func ResolveAnswerSheet(ctx context.Context, db DB, rows []SheetRow) ([]SheetAnswer, error) {
	answers, err := PreviewAnswerSheet(ctx, db, rows)
	for i, a := range answers {
		if !a.valid {
			continue
		}
		done, err := ResolveByIdempotencyKey(ctx, db, a.Row.callKey(), a.Answer)
		if err := answers[i].conclude(done.Changed, err); err != nil {
			return answers[:i], err
		}
		for _, r := range done.Refused {
			answers[i].Reason += fmt.Sprintf("job %d stays dead: %s. ", r.JobID, r.Reason)
		}
	}
	return answers, err
}

// conclude sets the status. It returns an error that is not about the row.
func (s *SheetAnswer) conclude(changed bool, err error) error {
	refused, isRefusal := errors.AsType[refusal](err)
	switch s.Reason = refused.message; {
	case changed:
		s.Status = RowAnswers
	case err == nil:
		s.Status = RowAgrees
	case errors.Is(err, ErrLateReport):
		s.Status = RowLateReport
	case isRefusal:
		s.Status = RowRefused
	default:
		return err
	}
	return nil
}

func (r SheetRow) callKey() string { return strings.ToLower(strings.TrimSpace(r.IdempotencyKey)) }

func (r SheetRow) answer(e Effect) (a Answer, err error) {
	a = Answer{Result: r.resultFor(e), Note: r.Note}
	switch keyword(r.Outcome) {
	case "happened", "it_happened", "yes":
		a.Outcome = Happened
	case "did_not_happen", "it_did_not_happen", "didn't_happen", "didn’t_happen", "no":
		a.Outcome = DidNotHappen
	default:
		return Answer{}, refuse(ErrInvalid, `the outcome is %.40q; it must be "happened" or "did not happen"`, r.Outcome)
	}
	a.IfUpdatedAt, err = parse.Revision(r.Revision)
	if err = invalid(err, a.tidy()); err == nil {
		err = checkNote(a.Note)
	}
	if err == nil && a.Outcome == Happened {
		err = e.CheckResult(a.Result)
	}
	if err != nil {
		return Answer{}, err
	}
	return a, nil
}

// resultFor makes JSON of a cell. Where the handler expects a string, people leave out its quotes.
func (r SheetRow) resultFor(e Effect) json.RawMessage {
	text := strings.TrimSpace(r.Result)
	_, notNumber := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	switch lower := strings.ToLower(text); {
	case slices.Contains([]string{"null", "true", "false"}, lower):
		text = lower
	// A spreadsheet may have rounded a number, or dropped its zeros.
	case e.ResultShape == `"string"` && text != "" && notNumber != nil && !strings.ContainsAny(text, `"“”{}`):
		quoted, _ := json.Marshal(text) // a string always encodes
		return quoted
	}
	return rawJSON(text)
}
