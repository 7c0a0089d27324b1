package maintain

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// CitusCheck logs an error every minute while tables are distributed and the schema is not
// set up for that. It sends nothing to a database without Citus.
type CitusCheck struct {
	Conn   *conn.Dedicated
	Report *report.Reporter
	Schema store.Schema

	dueAt time.Time
}

// Run implements [Step].
func (c *CitusCheck) Run(ctx context.Context, pass *Pass) {
	if !pass.Due.Citus || time.Now().Before(c.dueAt) {
		return
	}
	var status store.Citus
	if c.Conn.Read(ctx, func(q *store.Queries) (err error) {
		status, err = q.CitusStatus(ctx)
		return err
	}) != nil {
		return
	}
	// Until the set-up is there, the first distributed table should not go unnoticed for long.
	wait := time.Minute
	if problem, remedy := status.Problem(); problem != "" {
		c.Report.ErrorContext(ctx, "citus_unsafe", "error", problem, "hint", c.Schema.Hint(remedy))
	} else if !status.IsSetUp() {
		wait = 0
	}
	c.dueAt = time.Now().Add(wait)
}
