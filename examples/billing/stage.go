package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/fencepost-go/fencepost/examples/billing/standin"
	"github.com/fencepost-go/fencepost/examples/internal/fleet"
)

// A worker is frozen once so many charges are booked, and another is killed.
const freezeAfter, killAfter = 30, 60

// script is the provider's trouble, by invoice number.
func script(invoice string, request int) standin.Fault {
	n, _ := strconv.Atoi(strings.TrimPrefix(invoice, "inv-"))
	switch {
	case n%50 == 7:
		return standin.DropReply // every time, so only asking the provider can settle it
	case request > 1:
		return standin.None
	case n%50 == 13:
		return standin.RateLimit
	case n%50 == 19:
		return standin.FailAfterCharge
	case n == 23, n == invoiceCount+1:
		return standin.FailBeforeCharge
	}
	return standin.None
}

// stage kills one worker and freezes another, and keeps the evidence.
type stage struct {
	mu             sync.Mutex
	booked         int
	killed, frozen *arrival
	blocked        []event
	evictions      int
}

// checkpoint answers a worker that has stopped at one. The worker goes on when it returns.
func (d *demo) checkpoint(ctx context.Context, r *http.Request) error {
	var a arrival
	if json.NewDecoder(r.Body).Decode(&a) != nil {
		return nil // killed while it wrote
	}
	if !d.stage.strikes(a) {
		return nil
	}
	victim := d.fleet.Member(a.Worker)
	if a.Point == booked {
		d.say("worker %d is KILLED: it has charged and booked %s, but not completed the job", a.Worker, a.Invoice)
		victim.Kill()
		<-r.Context().Done() // the connection closes when the process is gone
		return nil
	}

	if err := victim.Freeze(); err != nil {
		return err
	}
	d.say("worker %d is FROZEN: it has charged %s, and holds its row lock while booking it", a.Worker, a.Invoice)
	if err := fleet.Poll(ctx, func() (bool, error) { return d.takenOver(ctx, a) }); err != nil {
		return err
	}
	d.say("worker %d is WOKEN: another worker has booked %s meanwhile", a.Worker, a.Invoice)
	return victim.Wake()
}

// strikes decides whether this arrival is the one to be frozen or killed.
func (s *stage) strikes(a arrival) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.Point == booked {
		s.booked++
	}
	switch {
	case a.Point == booking && s.frozen == nil && s.booked >= freezeAfter:
		s.frozen = &a
	case a.Point == booked && s.killed == nil && s.booked >= killAfter && s.frozen != nil && s.frozen.Worker != a.Worker:
		s.killed = &a
	default:
		return false
	}
	return true
}

// takenOver reports whether a later claim has completed the job.
func (d *demo) takenOver(ctx context.Context, a arrival) (done bool, err error) {
	err = d.pool.QueryRow(ctx, "SELECT state = 'completed' AND fencing_token > $2 FROM fencepost.jobs WHERE id = $1", a.Job, a.Token).Scan(&done)
	return done, err
}

// event is a line of a worker's log.
type event struct {
	Msg          string `json:"msg"`
	Job          int64  `json:"job_id"`
	Token        int64  `json:"token"`
	CurrentToken int64  `json:"current_token"`
	Reason       string `json:"reason"`
}

// logged takes note of a worker's event.
func (d *demo) logged(worker int, line []byte) {
	var e event
	if json.Unmarshal(line, &e) != nil {
		return
	}
	s := &d.stage
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e.Msg {
	case "transaction_evicted":
		s.evictions++
		d.say("worker %d ends a stale transaction, which frees its locks", worker)
	case "stale_write_blocked":
		s.blocked = append(s.blocked, e)
		if s.frozen.is(e) {
			d.say("worker %d may not book %s: its token is %d and the job's is %d (%s)", worker, s.frozen.Invoice, e.Token, e.CurrentToken, e.Reason)
		}
	}
}

func (a *arrival) is(e event) bool { return a != nil && a.Job == e.Job && a.Token == e.Token }

// zombieAtLarge is true from the freeze until that worker's write has been refused.
func (s *stage) zombieAtLarge() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.frozen != nil && !slices.ContainsFunc(s.blocked, s.frozen.is)
}

func (s *stage) counts() (blocked, evictions int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.blocked), s.evictions
}

// missed names the faults that did not strike. Books that balance without them prove nothing.
func (s *stage) missed(provider standin.Stats, takenOver func(arrival) (bool, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	need := func(struck bool, fault string) {
		if !struck {
			errs = append(errs, fmt.Errorf("a staged fault did not strike: %s", fault))
		}
	}
	lostItsJob := func(a *arrival) bool {
		if a == nil {
			return false
		}
		lost, err := takenOver(*a)
		errs = append(errs, err)
		return lost
	}
	need(lostItsJob(s.killed), "a killed worker's job taken over")
	need(lostItsJob(s.frozen), "a frozen worker's job taken over")
	need(slices.ContainsFunc(s.blocked, s.frozen.is), "a woken worker's write blocked")
	need(provider.Lookups > 0, "a call in doubt looked up")
	for _, fault := range providerFaults {
		need(provider.Struck[fault] > 0, string(fault))
	}
	return errors.Join(errs...)
}

var providerFaults = []standin.Fault{standin.DropReply, standin.RateLimit, standin.FailAfterCharge, standin.FailBeforeCharge}
