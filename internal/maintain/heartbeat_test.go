package maintain

import (
	"log/slog"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestActivityOutlastsAFailedHeartbeat(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	h := &Heartbeat{
		Conn: conn.New("test", pool, slog.New(slog.DiscardHandler), time.Minute), WorkerID: "w", Queues: []string{},
		Activity: new(Activity), Slots: func() (int, int) { return 0, 0 },
	}
	defer h.Conn.Close()
	const counts = `SELECT sum(completed) || ' ' || sum(failed) FROM fencepost.activity`

	h.Activity.Completed("mail")
	h.Activity.Failed("mail")
	testdb.Exec(t, pool, `ALTER TABLE fencepost.workers ADD CONSTRAINT refuse CHECK (false)`)
	h.Run(t.Context(), nil)
	testdb.Want(t, pool, "NULL", counts)

	h.Activity.Completed("sms")
	testdb.Exec(t, pool, `ALTER TABLE fencepost.workers DROP CONSTRAINT refuse`)
	h.Run(t.Context(), nil)
	testdb.Want(t, pool, "2 1", counts)
}
