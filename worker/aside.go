package worker

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// asideAfter is how many full claims in a row make a backlog.
	asideAfter = 8
	// asideFor is how long completions gather before they are stored.
	asideFor = 8 * time.Millisecond
)

// aside takes completions out of the rounds while a backlog of jobs that are
// shorter than a round makes the control connection the bottleneck. They are
// stored alongside the claims, on a pool connection if one is free, and
// otherwise go back into the rounds. Their leases are renewed all the while.
type aside struct {
	waiting []*attempt
	dueAt   time.Time
	// sending is the batch on its way, and sent gets its result.
	sending *finish
	sent    chan error
}

// setAside keeps an outcome out of the next round if that pays, and reports whether it did.
func (d *dispatcher) setAside(a *attempt) bool {
	// The next job of a limited kind may be waiting for this very completion.
	if d.fullClaims < asideAfter || d.stopping || a.outcome.state != stateCompleted || a.outcome.ran > d.claimTook || a.row.LimitKey != nil {
		return false
	}
	if len(d.aside.waiting) == 0 {
		d.aside.dueAt = time.Now().Add(asideFor)
	}
	d.aside.waiting = append(d.aside.waiting, a)
	return true
}

// tendAside takes in the result of the last batch, and sends the next when it is due.
func (d *dispatcher) tendAside(now time.Time) {
	s := &d.aside
	select {
	case err := <-s.sent:
		if err != nil {
			d.fullClaims = 0
			s.sending.failed()
		} else {
			s.sending.stored()
		}
		s.sending, s.sent = nil, nil
	default:
	}

	if len(s.waiting) == 0 || now.Before(s.dueAt) && len(s.waiting) < maxBatch {
		return
	}
	if pool := d.host.Pool.Stat(); s.sending == nil && pool.AcquiredConns() < pool.MaxConns() {
		f, sent := d.newFinish(&s.waiting), make(chan error, 1)
		s.sending, s.sent = f, sent
		go func() {
			sent <- d.storeAside(d.ctx, f)
			d.inbox.signal()
		}()
	} else if s.sending == nil || len(s.waiting) > 2*maxBatch || now.Sub(s.dueAt) > busyLook {
		d.ended, s.waiting = append(d.ended, s.waiting...), nil
	}
}

// asideWake is when tendAside will have something to do even if no batch returns.
func (d *dispatcher) asideWake() time.Time {
	if d.aside.sending != nil {
		return d.aside.dueAt.Add(busyLook + time.Millisecond)
	}
	return d.aside.dueAt
}

// storeAside runs on a goroutine of its own, and touches only f.
func (r *run) storeAside(ctx context.Context, f *finish) error {
	// The application may have taken the free connection first, and may keep it.
	brief, cancel := context.WithTimeout(ctx, busyLook)
	defer cancel()
	conn, err := r.host.Pool.Acquire(brief)
	if err != nil {
		return err
	}
	defer conn.Release() // which closes a connection that is left in a transaction

	ctx, cancel = context.WithTimeout(ctx, r.cfg.controlTimeout())
	defer cancel()
	var p store.Pipeline
	p.Begin(pgx.ReadCommitted)
	p.Add(r.control.preamble(ctx))
	p.Add(f.steps(ctx)...)
	p.Commit()
	_, err = p.Send(ctx, conn.Conn())
	return err
}
