package store_test

import (
	"testing"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// Any client can choose its application_name, and none may stop a reaper or cost a live lease its backend.
func FuzzBackendTag(f *testing.F) {
	const live = "fencepost:job:1:7"
	for _, seed := range []string{
		live, "fencepost:job:1:8", "fencepost:until:1", "fencepost:until:999999999999999999", "fencepost:job:9999999999999999999:1",
		"fencepost:job:1:", "fencepost:job:1:7 x", "fencepost:job:١:7", "fencepost:until:1\n", "psql",
	} {
		f.Add(seed)
	}
	pool := ownedJob(f)
	f.Fuzz(func(t *testing.T, name string) {
		if input.Text("", name) != nil {
			return
		}
		client, err := pool.Begin(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Rollback(t.Context())
		testdb.Exec(t, client, `SELECT set_config('application_name', $1, true)`, name)
		due, err := store.New(pool).DueMaintenance(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		stale, err := store.New(pool).StaleTags(t.Context(), due.Tags)
		if err != nil || len(stale) > 0 && (stale[0].Tag != name || name == live) {
			t.Fatalf("the name %q gave the stale tags %v, %v", name, stale, err)
		}
	})
}
