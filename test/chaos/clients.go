//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
)

// maxClients is how many may be at work before the producer waits for them.
const maxClients = 512

// clients act on orders from outside the jobs: they deliver payments again, and erase profiles.
type clients struct {
	*run
	pool *pgxpool.Pool
	busy chan struct{}
	// erasing admits as many erasures as the pool has connections. An erasure is many transactions, and if
	// hundreds of them queued for a connection before each one, few would end between two failovers.
	erasing chan struct{}
	running sync.WaitGroup
}

// follow starts the clients for orders that have been acknowledged.
func (c *clients) follow(ctx context.Context, items map[string][]worker.Item[task]) {
	launch := func(ref int64, errand func() error) {
		c.busy <- struct{}{}
		c.running.Go(func() {
			defer func() { <-c.busy }()
			if err := errand(); err != nil {
				c.tracef("a client of order %d gave up: %v", ref, err)
				c.note(func(n *check.Notes) { n.Unanswered = append(n.Unanswered, ref) })
			}
		})
	}
	for _, item := range items[check.Payment] {
		ref := item.Args.Ref
		for _, path := range []string{paymentPath, paymentPath, webhookPath} {
			launch(ref, func() error {
				sleep(ctx, rand.N(beat/2))
				status, _ := c.deliver(ctx, path, ref)
				return expect(path, status, http.StatusOK)
			})
		}
	}
	for _, item := range items[check.Profile] {
		launch(item.Args.Ref, func() error { return c.erase(ctx, item.Args.Ref) })
	}
}

func expect(path string, status int, proper ...int) error {
	if !slices.Contains(proper, status) {
		return fmt.Errorf("the last request to %s had the status %d", path, status)
	}
	return nil
}

// deliver tries one worker after another until it has a final answer, and notes what that says.
// It returns the status, and when the last try began.
func (c *clients) deliver(ctx context.Context, path string, ref int64) (status int, began time.Time) {
	until(ctx, patience, func() bool {
		began = time.Now()
		var answer reply
		var err error
		if status, answer, err = c.post(ctx, path, ref); err != nil {
			sleep(ctx, 2*beat)
			return false
		}
		c.note(func(n *check.Notes) {
			for name, p := range answer {
				n.Sightings = append(n.Sightings, check.Sighting{Ref: ref, Name: name, Value: p.Value, Span: check.Span{From: began, To: time.Now()}})
			}
		})
		return true
	})
	return status, began
}

// post returns an error if the request is to be sent again.
func (c *clients) post(ctx context.Context, path string, ref int64) (status int, answer reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, lease)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprint(c.hosts[rand.N(fleetSize)].url, path, ref), nil)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Idempotency-Key", fmt.Sprint("payment:", ref))
	if path == profilePath {
		request.Header.Set("Idempotency-Key", profileName(ref))
		request.Header.Set("Tag", profileName(ref))
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	switch status = response.StatusCode; {
	case err != nil:
		return 0, nil, err
	case status == http.StatusConflict || status >= http.StatusInternalServerError:
		return 0, nil, errors.New(response.Status)
	case status == http.StatusOK:
		err = json.Unmarshal(body, &answer)
	}
	return status, answer, err
}

var errRan = errors.New("the function ran")

// erase makes a request under a profile's tag, erases the tag, and then replays the request and the
// job's step. It returns an error if one of those had no answer.
func (c *clients) erase(ctx context.Context, ref int64) error {
	sleep(ctx, rand.N(5*beat))
	status, began := c.deliver(ctx, profilePath, ref)
	if err := expect(profilePath, status, http.StatusOK); err != nil {
		return err
	}
	failed, incomplete := 0, 0
	if !until(ctx, patience, func() bool {
		c.erasing <- struct{}{}
		defer func() { <-c.erasing }()
		done, err := admin.Erase(ctx, c.pool, profileName(ref))
		c.tolerate("erase", err)
		if err != nil {
			failed++
		} else if !done.Complete {
			incomplete++
		}
		return err == nil && done.Complete
	}) {
		return fmt.Errorf("%d erasures failed, and %d were incomplete", failed, incomplete)
	}
	e := check.Erasure{Ref: ref, Done: time.Now()}
	replayed := until(ctx, patience, func() bool {
		_, err := ledger.OnceValue(ledger.With(ctx, c.pool), check.StepProfile, func(context.Context, pgx.Tx) (parcel, error) {
			e.Ran = true
			return parcel{}, errRan
		}, ledger.Scope(profileName(ref)))
		e.Revealed = err == nil
		return e.Ran || e.Revealed || errors.Is(err, ledger.ErrErased)
	})
	status, _ = c.deliver(ctx, profilePath, ref)
	e.Revealed = e.Revealed || status == http.StatusOK
	e.Span = check.Span{From: began, To: time.Now()}
	c.note(func(n *check.Notes) { n.Erasures = append(n.Erasures, e) })
	if !replayed {
		return errors.New("the erased step could not be replayed")
	}
	return expect(profilePath, status, http.StatusGone, http.StatusOK)
}
