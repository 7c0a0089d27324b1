//go:build unix

package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
)

// database is the primary of the moment, and the proxies that lead to it.
type database struct {
	// primary changes only under run.serverFault.
	primary *devdb.Server
	// keyring is what every process of the run encrypts with.
	keyring string
	proxies []*faultproxy.Proxy
	pools   []*pgxpool.Pool
	// probe is the run's own way in. No fault is aimed at its proxy.
	probe *pgxpool.Pool
}

func (d *database) start(ctx context.Context, r check.Rules) (err error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	d.keyring = base64.StdEncoding.EncodeToString(key)
	d.primary, err = devdb.Start(ctx, devdb.Options{Settings: map[string]string{
		"track_commit_timestamp": "on",    // the checker orders commits and takeovers by it
		"checkpoint_timeout":     "1min",  // keeps recovery short
		"autovacuum_naptime":     "5s",    // a crash resets its counts, and may come every minute
		"wal_keep_size":          "512MB", // lets a new standby catch up
	}})
	if err != nil {
		return err
	}
	if d.probe, _, err = d.newPool(ctx); err != nil {
		return err
	}
	if err := migrations.Up(ctx, d.probe); err != nil {
		return err
	}
	if _, err := d.probe.Exec(ctx, check.Schema+mendableIndex); err != nil {
		return fmt.Errorf("create the application's tables: %w", err)
	}
	_, err = d.probe.Exec(ctx, `INSERT INTO chaos.accounts SELECT generate_series(0, $1::integer - 1), $2`, r.Accounts, r.OpeningBalance)
	return err
}

func (d *database) newProxy() (*faultproxy.Proxy, error) {
	p, err := faultproxy.Start(d.primary.URL)
	if err == nil {
		d.proxies = append(d.proxies, p)
	}
	return p, err
}

func (d *database) newPool(ctx context.Context) (*pgxpool.Pool, *faultproxy.Proxy, error) {
	proxy, err := d.newProxy()
	if err != nil {
		return nil, nil, err
	}
	pool, err := openPool(ctx, proxy.URL()+"&pool_max_conns=6", d.keyring)
	if err == nil {
		d.pools = append(d.pools, pool)
	}
	return pool, proxy, err
}

// openPool returns a pool that encrypts.
func openPool(ctx context.Context, url, keyring string) (*pgxpool.Pool, error) {
	ring, err := encryption.ParseKeyring(keyring)
	if err != nil {
		return nil, err
	}
	keys, err := encryption.New(ctx, ring)
	if err != nil {
		return nil, err
	}
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	keys.Configure(cfg.ConnConfig)
	return pgxpool.NewWithConfig(ctx, cfg)
}

func (d *database) close() {
	for _, p := range d.proxies {
		p.Close()
	}
	for _, p := range d.pools {
		p.Close()
	}
	if d.primary != nil {
		d.primary.Stop()
	}
}

// holds reports whether an SQL condition is true. While the database is away, none is.
func (d *database) holds(ctx context.Context, condition string, args ...any) (yes bool) {
	return d.probe.QueryRow(ctx, "SELECT "+condition, args...).Scan(&yes) == nil && yes
}

func crashServer(ctx context.Context, s *strike) error {
	if err := s.db.primary.Crash(ctx); err != nil {
		return err
	}
	down := time.Now()
	// Some outages are shorter than a lease, and some longer.
	sleep(ctx, s.between(0, lease*3/2))
	if err := s.db.primary.Resume(ctx); err != nil {
		return err
	}
	return seen(until(ctx, brief, func() bool { return s.db.holds(ctx, `pg_postmaster_start_time() > $1`, down) }))
}

// failOver crashes the primary once prepare has returned, and promotes a standby in its place.
func (d *database) failOver(ctx context.Context, prepare func(*devdb.Standby) error) error {
	standby, err := d.primary.StartStandby(ctx)
	if err != nil {
		return err
	}
	if err = prepare(standby); err == nil {
		err = d.primary.Crash(ctx)
	}
	if err != nil {
		standby.Stop()
		return err
	}
	defer d.primary.Stop()
	d.primary = standby.Server
	// Clients arrive early, and for a moment find a server that is read-only.
	for _, p := range d.proxies {
		err = errors.Join(err, p.Retarget(standby.URL))
	}
	return errors.Join(err, standby.Promote(ctx))
}

func failOverSync(ctx context.Context, s *strike) error {
	return s.db.failOver(ctx, func(standby *devdb.Standby) error {
		err := standby.Synchronize(ctx)
		sleep(ctx, s.between(time.Second/2, time.Second))
		return err
	})
}

// failOverAsync promotes a standby that has missed some commits; if it can, the intent of a mail
// whose job survives.
func failOverAsync(ctx context.Context, s *strike) error {
	var loss check.Span
	var cut time.Time
	var last time.Time // of the latest transition on the old primary
	resume := func() {}
	defer func() { resume() }()
	err := s.db.failOver(ctx, func(standby *devdb.Standby) error {
		s.answering.Lock()
		resume = s.answering.Unlock
		kept := s.producer.lastRef.Load()
		loss.From = time.Now()
		if err := errors.Join(standby.CatchUp(ctx), standby.Disconnect(ctx)); err != nil {
			return err
		}
		cut = time.Now()
		until(ctx, longestDelay, func() bool { return s.provider.mailedSince(cut, kept) })
		until(ctx, brief, func() bool {
			return s.db.probe.QueryRow(ctx, `SELECT max(at) FROM chaos.transitions`).Scan(&last) == nil && last.After(cut)
		})
		return nil
	})
	if err != nil {
		return err
	}
	loss.To = time.Now()
	s.note(func(n *check.Notes) { n.Losses, n.Cuts = append(n.Losses, loss), append(n.Cuts, cut) })
	s.restartJourneys(ctx, cut)
	return seen(!last.IsZero() && until(ctx, brief, func() bool {
		return s.db.holds(ctx, `NOT EXISTS (SELECT FROM chaos.transitions WHERE at = $1)`, last)
	}))
}
