// Package faultproxy is a loopback proxy in front of PostgreSQL that breaks the network on demand.
//
// It follows the wire protocol, so a fault can be aimed at the round trip that executes some SQL,
// even when the client prepared that statement long before.
package faultproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const dialTimeout = 30 * time.Second

// Proxy forwards connections to one server. Its methods are safe for concurrent use.
type Proxy struct {
	target   atomic.Pointer[pgconn.Config]
	listener net.Listener
	cancel   context.CancelFunc
	wg       sync.WaitGroup

	mu       sync.Mutex // also guards the shared fields of every link
	changed  *sync.Cond // a held link may be able to move
	links    map[*link]struct{}
	paused   bool
	delay    time.Duration
	traps    []*trap
	stats    Stats
	executed map[string]int // executions by SQL text
}

// Start listens on a free loopback port. targetURL is any connection string that pgx accepts; the
// proxy uses a Unix socket or TLS towards the server if it says so.
func Start(targetURL string) (*Proxy, error) {
	target, err := pgconn.ParseConfig(targetURL)
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{listener: listener, cancel: cancel, links: map[*link]struct{}{}, executed: map[string]int{}}
	p.target.Store(target)
	p.changed = sync.NewCond(&p.mu)
	p.wg.Go(func() { p.accept(ctx) })
	return p, nil
}

// Retarget sends new connections to another server, as an address does after a failover. Open
// connections stay where they are.
func (p *Proxy) Retarget(targetURL string) error {
	target, err := pgconn.ParseConfig(targetURL)
	if err != nil {
		return fmt.Errorf("faultproxy: %w", err)
	}
	p.target.Store(target)
	return nil
}

// URL connects through the proxy, without TLS, as the target's user and to its database.
func (p *Proxy) URL() string {
	target := p.target.Load()
	query := url.Values{"sslmode": {"disable"}}
	for name, value := range target.RuntimeParams {
		query.Set(name, value)
	}
	u := url.URL{
		Scheme:   "postgres",
		User:     url.User(target.User),
		Host:     p.listener.Addr().String(),
		Path:     "/" + target.Database,
		RawQuery: strings.ReplaceAll(query.Encode(), "+", "%20"), // to libpq a plus is not a space
	}
	if target.Password != "" {
		u.User = url.UserPassword(target.User, target.Password)
	}
	return u.String()
}

// Close ends every connection and waits for the proxy's goroutines. It may be called again.
func (p *Proxy) Close() {
	p.cancel()
	_ = p.listener.Close()
	p.wg.Wait()
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		l := p.newLink(ctx, client)
		p.wg.Go(l.run)
	}
}

// dial tries the target's addresses in the order that pgx would.
func (p *Proxy) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	target := p.target.Load()
	first := &pgconn.FallbackConfig{Host: target.Host, Port: target.Port, TLSConfig: target.TLSConfig}
	var failures []error
	for _, to := range append([]*pgconn.FallbackConfig{first}, target.Fallbacks...) {
		network, address := pgconn.NetworkAddress(to.Host, to.Port)
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil && to.TLSConfig != nil {
			conn, err = p.startTLS(ctx, conn, to.TLSConfig)
		}
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

// startTLS closes conn if it fails.
func (p *Proxy) startTLS(ctx context.Context, conn net.Conn, cfg *tls.Config) (_ net.Conn, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	if p.target.Load().SSLNegotiation != "direct" {
		request, _ := new(pgproto3.SSLRequest).Encode(nil) // a constant, which always encodes
		if _, err := conn.Write(request); err != nil {
			return nil, err
		}
		var answer [1]byte
		if _, err := io.ReadFull(conn, answer[:]); err != nil {
			return nil, err
		}
		if answer[0] != 'S' {
			return nil, errors.New("the server refused TLS")
		}
	}
	secure := tls.Client(conn, cfg)
	return secure, secure.HandshakeContext(ctx)
}
