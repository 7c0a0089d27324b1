package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// AuditEntry is one action in the audit log. It commits with the action, and nothing prunes it.
type AuditEntry struct {
	ID int64     `json:"id"`
	At time.Time `json:"at"`
	// Action is a word such as "cancel", "retry", "pause" or "resolve". The reference lists them.
	Action string `json:"action"`
	// Operator is the name given to [WithOperator], if any. Role is the database role.
	Operator string `json:"operator,omitempty"`
	Role     string `json:"role"`
	// JobIDs holds the jobs that were changed. A bulk action has an entry for each batch.
	JobIDs []int64 `json:"job_ids,omitempty"`
	// Target is the name of a queue, schedule or signal, or the kind of the jobs.
	Target string `json:"target,omitempty"`
	// Scope and Key name the call that an answer was for. For a signal, Scope is its topic.
	Scope string `json:"scope,omitempty"`
	Key   string `json:"key,omitempty"`
	// IdempotencyKey is that of the try which the answer was about.
	IdempotencyKey string  `json:"idempotency_key,omitempty"`
	Outcome        Outcome `json:"outcome,omitempty"`
	// Detail holds the particulars, such as when a pause ends or why an answer was refused.
	Detail string `json:"detail,omitempty"`
	Note   string `json:"note,omitempty"`
	// Result is an answer's result or a signal's payload.
	Result json.RawMessage `json:"result,omitempty"`
	// Uncleared is true while the entry is a report that a call may have happened twice.
	Uncleared bool `json:"uncleared,omitempty"`
}

// record adds an entry to the audit log. Every action calls it inside write, once it has changed something.
// For an entry with a Result, ctx must come from [withKeys].
func record(ctx context.Context, q *store.Queries, e AuditEntry) error {
	given, _ := ctx.Value(noteKey{}).(string)
	note := strings.TrimSpace(cmp.Or(e.Note, given))
	if err := checkNote(note); err != nil {
		return err
	}
	return q.AdminRecord(ctx, store.AdminRecordParams{
		Action: e.Action, Operator: operatorOf(ctx), JobIds: e.JobIDs, Target: e.Target, Scope: e.Scope, Key: e.Key,
		IdempotencyKey: e.IdempotencyKey, Outcome: string(e.Outcome), Detail: e.Detail, Note: note, Uncleared: e.Uncleared,
		Result: crypt.EncryptJSON(keysIn(ctx), string(e.Result)),
	})
}

// recordJobs records an action on those of the jobs that were not refused.
func recordJobs(ctx context.Context, q *store.Queries, action string, jobs []lockedJob, refused []Refusal, note string) error {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(j lockedJob) bool {
		return slices.ContainsFunc(refused, func(r Refusal) bool { return r.JobID == j.ID })
	})
	if len(jobs) == 0 {
		return nil
	}
	e := AuditEntry{Action: action, JobIDs: jobIDs(jobs), Note: note}
	if !slices.ContainsFunc(jobs, func(j lockedJob) bool { return j.Kind != jobs[0].Kind }) {
		e.Target = jobs[0].Kind
	}
	return record(ctx, q, e)
}

// AuditFilter picks entries of the audit log. An empty field matches all.
type AuditFilter struct {
	// Operator and Action match whatever the capitals.
	Operator string `json:"operator,omitempty"`
	Action   string `json:"action,omitempty"`
	JobID    int64  `json:"job_id,omitempty"`
	// Scope and Key match in full, byte for byte.
	Scope string `json:"scope,omitempty"`
	Key   string `json:"key,omitempty"`
	// Search matches part of a note, name, scope or key, or of a result of up to 2 kB, whatever the capitals.
	Search string `json:"search,omitempty"`
	// Since and Until bound the time of the action. Until is the first instant left out.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Uncleared matches the reports that a call may have happened twice, until they are cleared.
	Uncleared bool `json:"uncleared,omitempty"`
}

// ListAudit returns a page of the audit log, newest first.
func ListAudit(ctx context.Context, db DB, filter AuditFilter, paging Paging) (Page[AuditEntry], error) {
	if err := invalid(input.Text("scope", filter.Scope)); err != nil {
		return Page[AuditEntry]{}, err
	}
	limit, start, err := paging.open(position{ID: math.MaxInt64})
	if err != nil {
		return Page[AuditEntry]{}, err
	}
	ctx = withKeys(ctx, db)
	// The index of job ids can only be read as a bitmap.
	return transact(ctx, db, sampleSettings, func(q *store.Queries) (Page[AuditEntry], error) {
		return listAudit(ctx, q, filter, start, limit)
	})
}

func listAudit(ctx context.Context, q *store.Queries, f AuditFilter, start position, limit int) (Page[AuditEntry], error) {
	f.Operator, f.Search = strings.TrimSpace(f.Operator), strings.ToLower(strings.TrimSpace(f.Search))
	f.Action = keyword(f.Action)
	found, next, err := walk(start, limit, func(at position) (leg, error) { return f.step(ctx, q, at) })
	if err != nil {
		return Page[AuditEntry]{}, err
	}
	entries, err := loadAudit(ctx, q, collect(found, func(p position) int64 { return p.ID }), true)
	return Page[AuditEntry]{entries, next}, err
}

func (f AuditFilter) step(ctx context.Context, q *store.Queries, at position) (leg, error) {
	params := store.AdminWalkAuditParams{Walk: "all", JobID: f.JobID, Scope: f.Scope, ID: at.ID, Most: stretch}
	switch {
	case f.JobID != 0:
		params.Walk = "job"
	case f.Scope != "":
		params.Walk = "scope"
	case f.Uncleared:
		params.Walk = "uncleared"
	}
	ids, err := q.AdminWalkAudit(ctx, params)
	if err != nil || len(ids) == 0 {
		return leg{last: true}, err
	}
	entries, err := loadAudit(ctx, q, ids, false)
	l := leg{last: len(ids) < stretch, next: position{ID: slices.Min(ids)}}
	for _, e := range entries {
		if f.Search != "" {
			e.Result = keysIn(ctx).ShowJSON(ctx, e.Result)
		}
		if f.matches(e) {
			l.matches = append(l.matches, position{ID: e.ID})
		}
	}
	return l, err
}

func (f AuditFilter) matches(e AuditEntry) bool {
	texts := []string{e.Note, e.Operator, e.Target, e.Scope, e.Key, e.IdempotencyKey, e.Detail, string(e.Result)}
	return (f.Operator == "" || strings.EqualFold(e.Operator, f.Operator)) && (f.Action == "" || e.Action == f.Action) &&
		(f.Scope == "" || e.Scope == f.Scope) && (f.Key == "" || e.Key == f.Key) && (e.Uncleared || !f.Uncleared) &&
		within(e.At, f.Since, f.Until) && slices.ContainsFunc(texts, func(s string) bool { return strings.Contains(strings.ToLower(s), f.Search) })
}

func within(t, since, until time.Time) bool {
	return !t.Before(since) && (until.IsZero() || t.Before(until))
}

func loadAudit(ctx context.Context, q *store.Queries, ids []int64, whole bool) ([]AuditEntry, error) {
	rows, err := q.AdminAuditEntries(ctx, store.AdminAuditEntriesParams{Ids: ids, Whole: whole})
	return collect(rows, func(r store.AdminAuditEntriesRow) AuditEntry {
		return AuditEntry{
			ID: r.ID, At: r.At, Action: r.Action, Operator: r.Operator, Role: r.Role, JobIDs: r.JobIds, Target: r.Target, Scope: r.Scope, Key: r.Key,
			IdempotencyKey: r.IdempotencyKey, Outcome: Outcome(r.Outcome), Detail: r.Detail, Note: r.Note, Result: rawJSON(r.Result), Uncleared: r.Uncleared,
		}
	}), err
}
