package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Prepare parses the queued queries now, unless conn has them prepared already.
func (p *Pipeline) Prepare(ctx context.Context, conn *pgx.Conn) error {
	if err := p.mapFor(conn); err != nil {
		return err
	}
	for _, query := range p.batch.QueuedQueries {
		if _, err := conn.Prepare(ctx, query.SQL, query.SQL); err != nil {
			return err
		}
	}
	return nil
}
