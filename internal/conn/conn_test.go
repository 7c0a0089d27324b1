package conn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func ping(ctx context.Context, c *pgx.Conn) error { return c.Ping(ctx) }

func TestWhichRefusalsAreWorthAWait(t *testing.T) {
	password := &pgconn.PgError{Code: "28P01"}
	for err, want := range map[error]bool{
		&pgconn.PgError{Code: "53300"}: true,
		&pgconn.PgError{Code: "57P03"}: true,
		&pgconn.PgError{Code: "08P01", Message: "no more connections allowed (max_client_conn)"}: true,
		&pgconn.PgError{Code: "XX000", Message: "Max client connections reached"}:                true,
		fmt.Errorf("two hosts: %w", errors.Join(password, &pgconn.PgError{Code: "53300"})):       true,
		&pgconn.PgError{Code: "08P01", Message: "no such database"}:                              false,
		password: false,
		nil:      false,
	} {
		if refused(err) != want {
			t.Errorf("refused(%v) is %t", err, !want)
		}
	}
}

func TestBorrowerGivesUpWhileTheCallerStillHasTime(t *testing.T) {
	t.Parallel()
	pool := testdb.Connect(t, testdb.URL(t), func(cfg *pgxpool.Config) {
		cfg.BeforeConnect = func(context.Context, *pgx.ConnConfig) error { return &pgconn.PgError{Code: codeCannotConnectNow} }
	})
	ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
	defer cancel()
	var b Borrower
	_, err := b.Acquire(ctx, pool)
	if _, snoozed := errors.AsType[job.SnoozeError](err); !snoozed || ctx.Err() != nil {
		t.Fatalf("Acquire returned %v, and its context %v; want a snooze before the deadline", err, ctx.Err())
	}
	cancel()
	if _, err := b.Acquire(ctx, pool); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Acquire returned %v", err)
	}
}

func TestADialOutlivesHooksThatPanicRefuseOrHang(t *testing.T) {
	t.Parallel()
	var dials atomic.Int32
	pool := testdb.Connect(t, testdb.URL(t), func(cfg *pgxpool.Config) {
		cfg.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) {
			switch dials.Add(1) {
			case 1:
				panic("a bug in a hook")
			case 2:
				return false, nil
			case 3:
				<-t.Context().Done()
			}
			return true, nil
		}
		cfg.BeforeClose = func(*pgx.Conn) { <-t.Context().Done() }
	})
	c := New("test", pool, slog.New(slog.DiscardHandler), time.Second)
	defer c.Close()
	var failures []error
	testdb.Eventually(t, "a connection", func() bool {
		err := c.Use(t.Context(), ping)
		failures = append(failures, err)
		return err == nil
	})
	got := errors.Join(append(failures, c.CallbackHealth())...).Error()
	for _, want := range []string{"a bug in a hook", "turned down", "still connecting", "BeforeClose"} {
		if !strings.Contains(got, want) {
			t.Errorf("the errors lack %q: %s", want, got)
		}
	}
}

func TestAnOldConnectionServesUntilItCanBeReplaced(t *testing.T) {
	t.Parallel()
	var refuse atomic.Bool
	pool := testdb.Connect(t, testdb.URL(t), func(cfg *pgxpool.Config) {
		cfg.MaxConnLifetime = time.Millisecond
		cfg.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
			if refuse.Load() {
				return errors.New("no credentials")
			}
			return nil
		}
	})
	logs := testdb.NewLogs(t)
	c := New("test", pool, logs.Logger(), time.Minute)
	defer c.Close()
	backend := func() uint32 {
		if err := c.Use(t.Context(), ping); err != nil {
			t.Fatal(err)
		}
		return c.conn.PgConn().PID()
	}
	first := backend()
	refuse.Store(true)
	testdb.Eventually(t, "a failed replacement", func() bool { return backend() == first && len(logs.Find("connection_not_replaced")) > 0 })
	refuse.Store(false)
	testdb.Eventually(t, "a new backend", func() bool { return backend() != first })
}
