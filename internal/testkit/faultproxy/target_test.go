package faultproxy_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// front relays one connection from l to the test's database, and returns that database's URL.
func front(t *testing.T, l net.Listener, greet func(net.Conn) net.Conn) *url.URL {
	t.Helper()
	plain, _ := setup(t)
	u, err := url.Parse(plain.URL())
	if err != nil {
		t.Fatal(err)
	}
	server, err := net.Dial("tcp", u.Host)
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		if conn, err := l.Accept(); err == nil {
			client := greet(conn)
			wg.Go(func() { _, _ = io.Copy(server, client) })
			_, _ = io.Copy(client, server)
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_, _ = l.Close(), server.Close()
		wg.Wait()
	})
	return u
}

func TestTargetMayBeAUnixSocket(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "fp") // t.TempDir can be too long for a socket's name
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	l, err := net.Listen("unix", filepath.Join(dir, ".s.PGSQL.5432"))
	if err != nil {
		t.Fatal(err)
	}
	u := front(t, l, func(c net.Conn) net.Conn { return c })
	u.Host, u.RawQuery = "", "port=5432&application_name=a%20b&host="+dir
	if got := testdb.Value[string](t, dial(t, start(t, u.String()).URL()), "SHOW application_name"); got != "a b" {
		t.Errorf("application_name = %q", got)
	}
}

func TestTargetMayRequireTLS(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // for its certificate
	donor.Close()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	u := front(t, l, func(c net.Conn) net.Conn {
		_, _ = io.CopyN(io.Discard, c, 8) // SSLRequest
		_, _ = c.Write([]byte{'S'})
		return tls.Server(c, &tls.Config{Certificates: donor.TLS.Certificates})
	})
	u.Host, u.RawQuery = l.Addr().String(), "sslmode=require"
	if got := testdb.Exec(t, dial(t, start(t, u.String()).URL()), insert, 1); got != 1 {
		t.Errorf("inserted %d rows", got)
	}
}

func TestRetargetMovesOnlyNewConnections(t *testing.T) {
	t.Parallel()
	first, _ := setup(t)
	second := start(t, first.URL())
	p := start(t, first.URL())
	old := dial(t, p.URL())
	if err := p.Retarget(second.URL()); err != nil {
		t.Fatal(err)
	}
	testdb.Exec(t, old, "SELECT 'old'")
	testdb.Exec(t, dial(t, p.URL()), "SELECT 'new'")
	if old, fresh := second.Executed("'old'"), second.Executed("'new'"); old != 0 || fresh != 1 {
		t.Errorf("the new target saw %d statements of the old connection and %d of the new; want 0 and 1", old, fresh)
	}
}
