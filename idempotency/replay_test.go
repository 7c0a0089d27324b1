package idempotency_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

func TestAReplayHasTheResponseButNoCookie(t *testing.T) {
	e := newEnv(t)
	url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "session", Value: "secret"})
		w.Header()["set-cookie"] = []string{"other=secret"}
		w.Header()["Link"] = []string{"<a>", "<caf\xe9>"}
		w.WriteHeader(http.StatusPaymentRequired)
		_, _ = io.Copy(w, r.Body)
	})
	first := post(url, body("\x00\xff"))
	first.want(t, "402 \x00\xff")
	harness.WantEqual(t, "the first cookies", len(first.header["Set-Cookie"]), 2)
	again := post(url, body("\x00\xff"))
	again.want(t, "402 \x00\xff replayed")
	harness.WantEqual(t, "the replay's cookies", len(again.header["Set-Cookie"]), 0)
	harness.WantEqual(t, "the links", strings.Join(again.header["Link"], " "), "<a> <caf\xe9>")
	e.Want("0", `SELECT count(*) FROM fencepost.requests, unnest(header) h WHERE position('secret' IN h) > 0`)
	e.wantRuns(1)
}

func TestTwoCallersDoNotShareAKey(t *testing.T) {
	e := newEnv(t)
	url := e.serve(idempotency.Config{}, refund)
	post(url).want(t, "201 refund 1")
	post(url, header("Account", "bob")).want(t, "201 refund 2")
	post(url).want(t, "201 refund 1 replayed")
	post(url, header("Account", "bob")).want(t, "201 refund 2 replayed")
	post(url, header("Account")).wantProblem(t, http.StatusForbidden)
}

func TestAnotherPayloadIsRefusedAndTheFirstResponseKept(t *testing.T) {
	e := newEnv(t)
	url := e.serve(idempotency.Config{}, refund)
	post(url+"/a?x=1").want(t, "201 refund 1")
	for _, got := range []reply{post(url + "/b?x=1"), post(url + "/a?x=2"), post(url+"/a?x=1", body("{}")), post(url+"/a?x=1", method("PUT"))} {
		got.wantProblem(t, http.StatusUnprocessableEntity)
	}
	post(url+"/a?x=1").want(t, "201 refund 1 replayed")
}

func TestQuotedAndBareKeysAreTheSame(t *testing.T) {
	e := newEnv(t)
	url := e.serve(idempotency.Config{}, refund)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 20 {
		bare := []byte{'k'}
		for range random.IntN(250) {
			bare = append(bare, byte(' '+random.IntN(95)))
		}
		bare = strconv.AppendInt(bare, int64(i), 10)
		post(url, key(string(bare))).want(t, fmt.Sprint("201 refund ", i+1))
		post(url, key(strconv.Quote(string(bare)))).want(t, fmt.Sprint("201 refund ", i+1, " replayed"))
	}
}

func TestBadRequestsDoNotReachTheHandler(t *testing.T) {
	e := newEnv(t)
	url := e.serve(idempotency.Config{Required: true, MaxBody: 10}, refund)
	for _, bad := range []option{key(), key(""), key(`""`), key(`"open`), key(`"a\b"`), key("é"), key("a", "b"), key(strings.Repeat("k", 256))} {
		post(url, body(""), bad).wantProblem(t, http.StatusBadRequest)
	}
	post(url).wantProblem(t, http.StatusRequestEntityTooLarge)
	post(url, body("12345678901")).wantProblem(t, http.StatusRequestEntityTooLarge)
	e.wantRuns(0)
	post(url, body("1234567890"), key(strings.Repeat("k", 255))).want(t, "201 refund 1")

	_, err := idempotency.New(nil, idempotency.Config{Retention: -1, MaxBody: -1, Namespace: " "})
	harness.WantError(t, err, "pool", "Caller", "Retention", "MaxBody", "Namespace")
}

func TestSafeAndKeylessRequestsPassThrough(t *testing.T) {
	e := newEnv(t)
	url := e.serve(idempotency.Config{}, func(http.ResponseWriter, *http.Request) {})
	post(url, method("GET")).want(t, "200 ")
	post(url, method("GET"), key("")).want(t, "200 ")
	e.Want("0", `SELECT count(*) FROM fencepost.requests`)

	url = e.serveOn(e.DB, idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		refund(w, r.WithContext(ledger.With(r.Context(), e.DB)))
	})
	post(url, key()).want(t, "201 refund 1")
	post(url, key()).want(t, "201 refund 2")
	e.Await(`SELECT count(*) = 2 FROM fencepost.requests WHERE lease_expires_at IS NULL`)
}

func TestTheMiddlewareFitsAmongOthers(t *testing.T) {
	e := newEnv(t)
	observed := make(outcomes, 10)
	wrap, err := idempotency.New(e.DB, idempotency.Config{Caller: func(r *http.Request) string { return r.FormValue("user") }, Observer: observed})
	harness.Must(t, err)
	twice := wrap(wrap(http.HandlerFunc(refund)))
	send := func(path, id, form string) reply {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", path+"/refunds", strings.NewReader(form))
		r.Header = http.Header{"Idempotency-Key": {"k1"}, "Content-Type": {"application/x-www-form-urlencoded"}}
		w.Header().Set("Request-Id", id)
		harness.Must(t, r.ParseForm())
		http.StripPrefix(path, twice).ServeHTTP(w, r)
		harness.WantEqual(t, "the request's id", w.Header().Get("Request-Id"), id)
		return reply{status: w.Code, header: w.Header(), body: w.Body.String()}
	}
	send("/v1", "a", "user=ann&cents=5").want(t, "201 refund 1")
	send("/v1", "b", "user=ann&cents=5").want(t, "201 refund 1 replayed")
	send("/v1", "c", "user=ann&cents=6").wantProblem(t, http.StatusUnprocessableEntity)
	send("/v2", "d", "user=ann&cents=5").wantProblem(t, http.StatusUnprocessableEntity)
	for _, want := range []string{"applied", "stored", "replayed", "mismatch", "mismatch"} {
		harness.WantEqual(t, "the outcome", testdb.Receive(t, observed), want)
	}
}

type outcomes chan string

func (o outcomes) LedgerCall(ctx context.Context, _, _ string) (context.Context, func(string)) {
	return ctx, func(outcome string) { o <- outcome }
}

func (o outcomes) RequestEnded(_ context.Context, outcome string) { o <- outcome }

func TestFiftyRacingRequestsRunTheHandlerOnce(t *testing.T) {
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			e := newEnv(t)
			url := e.serveOn(e.Pool(func(c *pgxpool.Config) {
				c.ConnConfig.DefaultQueryExecMode = mode
				c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
			}), idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Location", `/a"\,{`)
				refund(w, r)
			})
			var replies []<-chan reply
			for range 50 {
				replies = append(replies, postLater(url))
			}
			for _, later := range replies {
				if got := testdb.Receive(t, later); got.body != "refund 1" {
					got.wantProblem(t, http.StatusConflict)
				}
			}
			harness.WantEqual(t, "the replay's location", post(url).header.Get("Location"), `/a"\,{`)
			e.wantRuns(1)
		})
	}
}

func TestAReplayIsOneRoundTripAndAFirstRequestTwoCommits(t *testing.T) {
	e := newEnv(t)
	pool, proxy := e.ProxiedPool(testdb.MaxConns(1), func(c *pgxpool.Config) {
		c.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	})
	url := e.serveOn(pool, idempotency.Config{}, func(http.ResponseWriter, *http.Request) {})
	trips := func(k, want string) int {
		before := proxy.Stats().RoundTrips
		post(url, key(k)).want(t, want)
		return proxy.Stats().RoundTrips - before
	}
	commits := func() int { return proxy.Executed("commit") - proxy.Executed("read committed") }
	trips("prepares the statements", "200 ")
	// On a stalled machine a request can last long enough for a renewal, which is not what is counted here.
	for i := 0; ; i++ {
		k, began, before := strconv.Itoa(i), time.Now(), commits()
		first := trips(k, "200 ")
		if time.Since(began) > time.Second {
			continue
		}
		harness.WantEqual(t, "a first request's round trips", first, 2)
		harness.WantEqual(t, "a first request's commits", commits()-before, 2)
		harness.WantEqual(t, "a replay's round trips", trips(k, "200  replayed"), 1)
		return
	}
}
