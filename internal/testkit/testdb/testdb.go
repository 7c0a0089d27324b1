// Package testdb gives each test a private PostgreSQL database, runs statements on any connection
// to it, and records logs. Package harness adds jobs and workers. A package that uses either declares
//
//	func TestMain(m *testing.M) { testdb.Main(m) }
package testdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/migrations"
)

const defaultMaxConns = 10

// One server and one template serve a whole test binary.
var (
	inMain   atomic.Bool
	started  atomic.Pointer[devdb.Server]
	server   = sync.OnceValues(startServer)
	template = sync.OnceValues(buildTemplate)
)

// Main runs a package's tests and exits. The server starts when a test first needs it and stops
// after the last. A run that passed still fails if it leaked a goroutine, other than those to ignore.
func Main(m *testing.M, ignore ...goleak.Option) {
	inMain.Store(true)
	code := m.Run()
	if s := started.Load(); s != nil {
		if code != 0 || testing.Verbose() {
			fmt.Fprintln(os.Stderr, "testdb: PostgreSQL:", s.Source)
		}
		s.Stop()
	}
	if code == 0 {
		if err := findLeaks(ignore...); err != nil {
			fmt.Fprintln(os.Stderr, "testdb:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// findLeaks outwaits pgx, which takes up to 15 s to close a broken connection in the background.
func findLeaks(ignore ...goleak.Option) error {
	deadline := time.Now().Add(20 * time.Second)
	for {
		if err := goleak.Find(ignore...); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func startServer() (*devdb.Server, error) {
	if !inMain.Load() {
		return nil, errors.New("this package needs func TestMain(m *testing.M) { testdb.Main(m) }")
	}
	s, err := devdb.Start(context.Background(), devdb.Options{Fast: true})
	started.Store(s)
	return s, err
}

// buildTemplate returns the URL of a migrated database, which Main's Stop removes.
func buildTemplate() (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	url, _, err := create("")
	if err != nil {
		return "", err
	}
	pool, err := open(url)
	if err != nil {
		return "", err
	}
	defer pool.Close()
	if err := migrations.Up(ctx, pool); err != nil {
		return "", fmt.Errorf("migrate the template: %w", err)
	}
	return url, nil
}

func create(from string) (url string, drop func(), err error) {
	s, err := server()
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	return s.CreateDatabase(ctx, from)
}

func createMigrated() (url string, drop func(), err error) {
	from, err := template()
	if err != nil {
		return "", nil, err
	}
	return create(from)
}

func open(url string, opts ...func(*pgxpool.Config)) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = defaultMaxConns
	for _, opt := range opts {
		opt(cfg)
	}
	return pgxpool.NewWithConfig(context.Background(), cfg)
}

// New returns a pool of at most 10 connections to a private, migrated database. The pool is closed
// and the database dropped when the test ends.
func New(t testing.TB, opts ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	return Connect(t, URL(t), opts...)
}

// Empty is New without the migrations.
func Empty(t testing.TB, opts ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	url, drop, err := create("")
	if err != nil {
		t.Fatalf("testdb: %v", err)
	}
	t.Cleanup(drop)
	return Connect(t, url, opts...)
}

// URL returns the URL of a private, migrated database that is dropped when the test ends.
func URL(t testing.TB) string {
	t.Helper()
	url, drop, err := createMigrated()
	if err != nil {
		t.Fatalf("testdb: %v", err)
	}
	t.Cleanup(drop)
	return url
}

// Connect returns a pool for url that is closed when the test ends. The test fails if a connection
// is never given back.
func Connect(t testing.TB, url string, opts ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	pool, err := open(url, opts...)
	if err != nil {
		t.Fatalf("testdb: %v", err)
	}
	t.Cleanup(func() {
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			pool.Close()
		}()
		select {
		case <-closed:
		case <-time.After(patience):
			t.Errorf("testdb: the pool did not close within %s; %d connections are still borrowed",
				patience, pool.Stat().AcquiredConns())
		}
	})
	return pool
}

// MaxConns sets the size of a pool.
func MaxConns(n int32) func(*pgxpool.Config) {
	return func(cfg *pgxpool.Config) { cfg.MaxConns = n }
}

// URLOf returns the URL that pool was opened with.
func URLOf(pool *pgxpool.Pool) string { return pool.Config().ConnString() }

// Example is New for Example functions, which have no testing.T. It panics on failure. The function
// that it returns closes the pool and drops the database.
func Example() (*pgxpool.Pool, func()) {
	url, drop, err := createMigrated()
	if err != nil {
		panic(fmt.Errorf("testdb: %w", err))
	}
	pool, err := open(url)
	if err != nil {
		panic(fmt.Errorf("testdb: %w", err))
	}
	return pool, func() {
		pool.Close()
		drop()
	}
}
