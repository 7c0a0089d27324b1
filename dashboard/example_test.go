package dashboard_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func Example() {
	pool, done := testdb.Example()
	defer done()
	password := "read this from your secret store"

	pages, err := dashboard.New(pool, dashboard.Config{
		Prefix:    "/admin/jobs",
		Authorize: dashboard.BasicAuth("ops", password),
	})
	if err != nil {
		log.Print(err)
		return
	}
	mux := http.NewServeMux()
	mux.Handle("/admin/jobs/", pages)

	for _, guess := range []string{"wrong", password} {
		r, w := httptest.NewRequest(http.MethodGet, "/admin/jobs/", nil), httptest.NewRecorder()
		r.SetBasicAuth("ops", guess)
		mux.ServeHTTP(w, r)
		fmt.Println(w.Code)
	}
	// Output:
	// 401
	// 200
}

func ExampleAuthorizer() {
	// The application's own sign-in goes here.
	userOf := func(*http.Request) string { return "help-desk" }
	roleOf := func(*http.Request) string { return "support" }

	var authorize dashboard.Authorizer = func(r *http.Request) dashboard.Access {
		dashboard.SetOperator(r, userOf(r))
		switch roleOf(r) {
		case "on-call":
			return dashboard.WriteAccess
		case "support":
			return dashboard.ReadAccess
		}
		return dashboard.NoAccess
	}

	fmt.Println(authorize(httptest.NewRequest(http.MethodGet, "/", nil)) == dashboard.ReadAccess)
	// Output: true
}
