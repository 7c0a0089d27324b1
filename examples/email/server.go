package main

import (
	"errors"
	"io"
	"log"
	"net"
	"net/mail"
	"slices"
	"strings"
	"sync"

	"github.com/emersion/go-smtp"
)

// trouble is what the server does to the first try at a message. The recipient's
// address asks for it, as in cut-stored+anything@example.test.
type trouble string

const (
	none      trouble = "fine"
	cutStored trouble = "cut-stored" // stores the message, then hangs up without its 250
	cutLost   trouble = "cut-lost"   // reads the final dot, then hangs up and stores nothing
	cutLate   trouble = "cut-late"   // hangs up after its 250
	busy      trouble = "busy"       // 451 to RCPT
	full      trouble = "full"       // 452 to the final dot
	unknown   trouble = "unknown"    // 550 to RCPT
)

// mailServer is an SMTP server on loopback that keeps its mail in memory and relays none.
type mailServer struct {
	port  int
	close func()

	mu    sync.Mutex
	tries map[string]int
	inbox map[string][]string // Message-IDs, by recipient
}

func startMailServer() (*mailServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &mailServer{port: listener.Addr().(*net.TCPAddr).Port, tries: map[string]int{}, inbox: map[string][]string{}}
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		return &session{server: s, conn: conn.Conn()}, nil
	}))
	server.Domain, server.MaxMessageBytes = "localhost", 1<<20
	server.ErrorLog = log.New(io.Discard, "", 0) // it would report each cut
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	s.close = func() {
		_, _ = server.Close(), listener.Close() // Serve may not have begun
		serving.Wait()
	}
	return s, nil
}

// received returns how often mail for a recipient was offered, and the Message-IDs stored.
func (s *mailServer) received(to string) (tries int, ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tries[to], slices.Clone(s.inbox[to])
}

// has reports whether a message with this Message-ID was stored.
func (s *mailServer) has(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ids := range s.inbox {
		if slices.Contains(ids, id) {
			return true
		}
	}
	return false
}

type session struct {
	server  *mailServer
	conn    net.Conn
	to      string
	trouble trouble
}

func (*session) Mail(string, *smtp.MailOptions) error { return nil }

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.server.tries[to]++
	s.to, s.trouble = to, none
	if asked, _, _ := strings.Cut(to, "+"); s.server.tries[to] == 1 {
		s.trouble = trouble(asked)
	}
	switch s.trouble {
	case busy:
		return &smtp.SMTPError{Code: 451, Message: "Try again later"}
	case unknown:
		return &smtp.SMTPError{Code: 550, EnhancedCode: smtp.EnhancedCode{5, 1, 1}, Message: "No such mailbox"}
	}
	return nil
}

func (s *session) Data(r io.Reader) error {
	msg, err := mail.ReadMessage(r)
	if err == nil {
		_, err = io.Copy(io.Discard, msg.Body) // through the final dot
	}
	switch {
	case err != nil:
		return err
	case s.trouble == full:
		return &smtp.SMTPError{Code: 452, Message: "Out of storage"}
	case s.trouble != cutLost:
		s.server.mu.Lock()
		defer s.server.mu.Unlock()
		s.server.inbox[s.to] = append(s.server.inbox[s.to], msg.Header.Get("Message-ID"))
	}
	if s.trouble == cutStored || s.trouble == cutLost {
		return errors.Join(errors.New("cut"), s.conn.Close())
	}
	return nil
}

// Reset is called once the reply to the final dot has been written.
func (s *session) Reset() {
	if s.trouble == cutLate {
		_ = s.conn.Close()
	}
}

func (*session) Logout() error { return nil }
