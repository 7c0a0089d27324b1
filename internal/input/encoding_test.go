package input_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// encoded returns an empty database with the given server encoding.
func encoded(t *testing.T, encoding string) *pgxpool.Pool {
	t.Helper()
	admin := testdb.Empty(t)
	name := fmt.Sprintf("encoded_%x", rand.Uint64())
	testdb.Exec(t, admin, fmt.Sprintf(`CREATE DATABASE %s TEMPLATE template0 ENCODING '%s' LOCALE 'C'`, name, encoding))
	t.Cleanup(func() {
		if _, err := admin.Exec(context.Background(), `DROP DATABASE `+name+` WITH (FORCE)`); err != nil {
			t.Error(err)
		}
	})
	return testdb.Connect(t, testdb.URLOf(admin), func(cfg *pgxpool.Config) { cfg.ConnConfig.Database = name })
}

func TestJSONBKeepsEveryStringInEachEncoding(t *testing.T) {
	t.Parallel()
	for _, encoding := range []string{"UTF8", "LATIN1", "WIN1252", "SQL_ASCII"} {
		pool, r := encoded(t, encoding), rand.New(rand.NewPCG(9, 10))
		samples := []string{`"\u2028\u2029"`, `{"caf\u00E9":"\u0085\u20ac"}`, `"\\u2028 \\\u2028"`, `"\u0022\u005c\u000a\u003c\u007f"`}
		for len(samples) < 150 {
			data := `{"` + randomText(r) + `":"` + randomText(r) + `"}`
			if json.Valid([]byte(data)) && input.Args([]byte(data)) == nil {
				samples = append(samples, data)
			}
		}
		for _, data := range samples {
			var stored []byte
			if err := pool.QueryRow(t.Context(), `SELECT $1::text::jsonb`, input.JSONB(data)).Scan(&stored); err != nil {
				t.Fatalf("%s refuses %s: %v", encoding, data, err)
			}
			want, _ := input.Decode[any]([]byte(data))
			if got, err := input.Decode[any](stored); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("in %s, %s came back as %q, %v", encoding, data, stored, err)
			}
		}
	}
}
