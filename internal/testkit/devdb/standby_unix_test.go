//go:build unix

package devdb

import "testing"

func TestStandbyKeepsSynchronousCommitsAndLosesThoseAfterDisconnect(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	first := startPrivate(t, Options{Fast: true})
	if _, direct := first.process.(*cluster); !direct {
		if _, err := first.StartStandby(ctx); err == nil {
			t.Errorf("a standby was started for %s", first.Source)
		}
		return
	}
	ask(t, first.URL, "CREATE TABLE rows (n int)")

	second, err := first.StartStandby(ctx)
	must(t, err)
	t.Cleanup(second.Stop)
	must(t, second.Synchronize(ctx))
	ask(t, first.URL, "INSERT INTO rows VALUES (1)")
	must(t, first.Crash(ctx))
	must(t, second.Promote(ctx))

	third, err := second.StartStandby(ctx)
	must(t, err)
	t.Cleanup(third.Stop)
	ask(t, second.URL, "INSERT INTO rows VALUES (2)")
	must(t, third.CatchUp(ctx))
	must(t, third.Disconnect(ctx))
	ask(t, second.URL, "INSERT INTO rows VALUES (3)")
	must(t, third.Promote(ctx))

	if got := ask(t, third.URL, "INSERT INTO rows VALUES (4); SELECT array_agg(n ORDER BY n) FROM rows"); got != "{1,2,4}" {
		t.Errorf("the last primary has the rows %s, want {1,2,4}", got)
	}
}
