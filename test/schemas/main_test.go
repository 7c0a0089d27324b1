// Package schemas_test runs several services in one database.
package schemas_test

import (
	"database/sql"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// longName is as long as a name may be.
var longName = strings.Repeat("long_", 8)

// service is an Env whose pools name a schema.
type service struct {
	*harness.Env
	schema string
}

// withParam adds a parameter to the URL of pool's database.
func withParam(pool *pgxpool.Pool, name, value string) string {
	base, separator := testdb.URLOf(pool), "?"
	if strings.Contains(base, "?") {
		separator = "&"
	}
	return base + separator + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

// newService migrates a schema in the database of shared. The default schema gets no setting.
func newService(t *testing.T, shared *pgxpool.Pool, schema string) service {
	t.Helper()
	address := testdb.URLOf(shared)
	if schema != "fencepost" {
		address = withParam(shared, "fencepost.schema", schema)
	}
	pool := testdb.Connect(t, address)
	harness.Must(t, migrations.Up(t.Context(), pool))
	return service{harness.On(t, pool), schema}
}

// own puts the service's schema in place of each $schema.
func (s service) own(query string) string {
	return strings.ReplaceAll(query, "$schema", `"`+s.schema+`"`)
}

func (s service) openSQL(driver string) *sql.DB {
	db, err := sql.Open(driver, s.URL)
	harness.Must(s.T, err)
	s.T.Cleanup(func() { _ = db.Close() })
	return db
}
