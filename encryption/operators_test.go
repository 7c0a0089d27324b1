package encryption_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// readAll returns what admin and the dashboard show, by where they show it.
func readAll(t *testing.T, db *pgxpool.Pool) map[string]string {
	ctx, shown := t.Context(), map[string]string{}
	add := func(place string) func(any, error) {
		return func(v any, err error) {
			text, jsonErr := json.Marshal(v)
			harness.Must(t, errors.Join(err, jsonErr))
			shown[place] = string(text)
		}
	}
	jobs, err := admin.ListJobs(ctx, db, admin.JobFilter{}, admin.Paging{})
	add("jobs")(jobs, err)
	add("effects")(admin.ListEffects(ctx, db, admin.EffectFilter{}, admin.Paging{}))
	add("answered call")(admin.GetEffect(ctx, db, "doubt", "call"))
	add("audit log")(admin.ListAudit(ctx, db, admin.AuditFilter{}, admin.Paging{}))
	add("schedules")(admin.ListSchedules(ctx, db))
	pages, err := dashboard.New(db, dashboard.Config{Authorize: dashboard.AlreadyAuthorized()})
	harness.Must(t, err)
	paths := []string{"/jobs", "/ledger"}
	for _, job := range jobs.Items {
		add(fmt.Sprint("job ", job.ID))(admin.GetJob(ctx, db, job.ID))
		if paths = append(paths, fmt.Sprint("/jobs/", job.ID)); job.Kind == "parent" {
			add("children")(admin.ListChildren(ctx, db, job.ID, admin.ChildFilter{}, admin.Paging{}))
		}
	}
	for _, path := range paths {
		w := httptest.NewRecorder()
		pages.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		shown[path] = w.Body.String()
	}
	return shown
}

func TestOperatorsSeeValuesOnlyWithTheKey(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	plant(e, pool(e, newKey))
	for place, text := range readAll(t, pool(e, newKey)) {
		if !strings.Contains(text, secret) || strings.Contains(text, "encrypted") {
			t.Errorf("with the key, %s shows: %.3000s", place, text)
		}
	}
	for place, text := range readAll(t, e.DB) {
		if !strings.Contains(text, "encrypted") || strings.Contains(text, "$encrypted") || strings.Contains(text, secret) {
			t.Errorf("without the key, %s shows: %.3000s", place, text)
		}
	}
}

func TestOperatorsWithoutTheKeyCanAct(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	right := pool(e, newKey)
	send := func(ctx context.Context, job worker.Job[card]) error {
		_, err := ledger.External(ctx, "send", func(context.Context, ledger.Call) (string, error) { return "", errors.New(secret) },
			ledger.Scope("mail"), ledger.AtMostOnce(), ledger.Fingerprint(job.Args))
		return errors.Join(err, wantPlanted(ctx, job))
	}
	parked := harness.Enqueue(t, right, pay, planted).ID
	drain(e, right, pay, send)
	doubts, err := admin.ListInDoubt(ctx, e.DB, admin.Paging{})
	harness.Must(t, err)
	harness.WantEqual(t, "the call's error", doubts.Items[0].LastError, "encrypted")
	_, err = admin.Resolve(ctx, e.DB, "mail", "send", admin.Answer{Outcome: admin.Happened, Result: []byte(`"sent"`)})
	harness.Must(t, err)

	retried := harness.Enqueue(t, right, pay, planted).ID
	harness.Must(t, admin.Cancel(ctx, e.DB, retried, ""))
	harness.Must(t, admin.Retry(ctx, e.DB, retried, ""))
	drain(e, right, pay, send)
	e.Want("2", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed' AND id IN ($1, $2)`, parked, retried)
}
