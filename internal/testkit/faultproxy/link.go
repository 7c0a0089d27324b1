package faultproxy

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
)

const bufferSize = 32 << 10

// link is one client connection and its connection to the server.
type link struct {
	p      *Proxy
	ctx    context.Context
	close  context.CancelFunc
	client net.Conn
	server net.Conn

	// Guarded by p.mu.
	silent   bool
	frozen   bool
	sent     map[string]struct{} // the start-up packet and each distinct statement
	earlier  []string            // statements of the open transaction
	awaiting []*trap             // one entry, often nil, for each ReadyForQuery that the server owes
}

func (p *Proxy) newLink(ctx context.Context, client net.Conn) *link {
	// The first ReadyForQuery answers the start-up.
	l := &link{p: p, client: client, sent: map[string]struct{}{}, awaiting: []*trap{nil}}
	l.ctx, l.close = context.WithCancel(ctx)
	p.update(func() { p.links[l] = struct{}{} })
	return l
}

func (l *link) run() {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer l.close()
	wg.Go(func() {
		<-l.ctx.Done()
		_ = l.client.Close()
		l.p.update(func() { delete(l.p.links, l) })
	})

	requests := bufio.NewReaderSize(l.client, bufferSize)
	startup, err := readStartup(requests, l.client)
	if err != nil {
		return
	}
	l.p.update(func() {
		l.sent[string(startup)] = struct{}{}
		if new(pgproto3.StartupMessage).Decode(startup[4:]) == nil {
			l.p.stats.Connections++
		}
	})
	if !l.pass() {
		_, _ = requests.WriteTo(io.Discard)
		return
	}
	if l.server, err = l.p.dial(l.ctx); err != nil {
		return
	}
	wg.Go(func() {
		<-l.ctx.Done()
		_ = l.server.Close()
	})
	if _, err := l.server.Write(startup); err != nil {
		return
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { l.pumpRequests(requests) })
	l.pumpReplies()
	pumps.Wait()
}

// pass waits while the link is held, and reports whether its traffic is to be delivered.
func (l *link) pass() bool {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	for (l.p.paused || l.frozen) && l.ctx.Err() == nil {
		l.p.changed.Wait()
	}
	return !l.silent && l.ctx.Err() == nil
}

// pumpRequests forwards a round trip in one piece, so that its trap is set before any answer comes.
func (l *link) pumpRequests(r *bufio.Reader) {
	s := session{prepared: map[string]string{}, portals: map[string]string{}}
	var buf bytes.Buffer
	for {
		kind, body, err := readMessage(&buf, r)
		if err != nil {
			if l.pass() {
				l.close()
			}
			return
		}
		next := s.observe(kind, body)
		if next == gather {
			continue
		}
		if next == endTrip {
			l.lag()
		}
		if next == endTrip && l.pass() {
			l.beginTrip(s.statements) // which may hold the link
		}
		if l.pass() {
			// On failure pumpReplies ends the link, after delivering the server's last words.
			_, _ = l.server.Write(buf.Bytes())
		}
		if next == endTrip {
			s.statements = nil
		}
		buf.Reset()
	}
}

func (l *link) lag() {
	l.p.mu.Lock()
	delay := l.p.delay
	l.p.mu.Unlock()
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-l.ctx.Done():
		}
	}
}

func (l *link) beginTrip(statements []string) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	l.p.stats.RoundTrips++
	l.p.stats.Statements += len(statements)
	for _, sql := range statements {
		l.p.executed[sql]++
		l.sent[sql] = struct{}{}
	}
	var t *trap
	if len(statements) > 0 {
		t = l.p.spring(Trip{Statements: statements, Earlier: l.earlier})
	}
	if t != nil && t.hold {
		t.struck <- struct{}{}
		l.frozen, t = true, nil
	}
	l.awaiting = append(l.awaiting, t)
	l.earlier = append(l.earlier, statements...)
}

func (l *link) pumpReplies() {
	r := bufio.NewReaderSize(l.server, bufferSize)
	var buf bytes.Buffer
	deliver := func() {
		if buf.Len() > 0 && l.pass() {
			_, _ = l.client.Write(buf.Bytes()) // on failure pumpRequests ends the link
		}
		buf.Reset()
	}
	for {
		if r.Buffered() == 0 || buf.Len() >= bufferSize {
			deliver()
		}
		_, _ = r.Peek(1) // the trap is known once its answer begins; readMessage reports any error
		if t := l.takeTrap(); t != nil {
			if !t.freeze {
				deliver()
				l.swallow(r, t)
				return
			}
			t.struck <- struct{}{}
			l.pass()
		}
		kind, body, err := readMessage(&buf, r)
		if err != nil {
			deliver()
			if l.pass() {
				l.close()
			}
			return
		}
		if kind == 'Z' {
			l.endTrip(body)
		}
	}
}

// takeTrap returns, once, the trap of the round trip that the server is answering.
func (l *link) takeTrap() *trap {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if len(l.awaiting) == 0 || l.awaiting[0] == nil {
		return nil
	}
	t := l.awaiting[0]
	l.awaiting[0] = nil
	l.frozen = t.freeze
	return t
}

func (l *link) endTrip(readyForQuery []byte) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if len(l.awaiting) > 0 {
		l.awaiting = l.awaiting[1:]
	}
	if idle := string(readyForQuery) == "I"; idle && len(l.awaiting) == 0 {
		l.earlier = nil
	}
}

// swallow reads an answer to its end and closes the link. If the connection broke first, the
// answer was not ours to lose, and the trap waits for another.
func (l *link) swallow(r *bufio.Reader, t *trap) {
	var buf bytes.Buffer
	for {
		buf.Reset()
		kind, _, err := readMessage(&buf, r)
		if err != nil {
			l.p.rearm(t)
			break
		}
		if kind == 'Z' {
			t.struck <- struct{}{}
			break
		}
	}
	if l.pass() {
		l.close()
	}
}
