package dashboard

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Access is what a request may do.
type Access int

// Any other value counts as NoAccess.
const (
	// NoAccess refuses the request before it reaches the database.
	NoAccess Access = iota
	// ReadAccess shows every page, with jobs' args and the ledger's results.
	ReadAccess
	// WriteAccess also allows every action, such as cancelling a job or answering for a call.
	WriteAccess
)

// An Authorizer decides what a request may do. It is called once for every
// request, from many goroutines at a time. It can name the operator with [SetOperator].
type Authorizer func(*http.Request) Access

// Loopback grants write access to everyone on this machine. Both the peer and
// the Host header must be loopback, so a site that points its own name at
// 127.0.0.1 is refused. So is a request that says it was forwarded. Not every
// proxy says so: don't use Loopback behind one.
func Loopback() Authorizer {
	return func(r *http.Request) Access {
		peer, err := netip.ParseAddrPort(r.RemoteAddr)
		if err == nil && peer.Addr().IsLoopback() && loopbackHost(r.Host) && !forwarded(r) {
			return WriteAccess
		}
		verdictOf(r).reason = "This dashboard answers only on its own machine, at localhost or 127.0.0.1, and not through a proxy."
		return NoAccess
	}
}

// BasicAuth grants write access to requests with this user and password, and
// makes browsers ask for them. Serve it over HTTPS. If either is empty, or the
// user holds a colon, it returns nil, which [New] refuses.
func BasicAuth(user, password string) Authorizer {
	if user == "" || password == "" || strings.Contains(user, ":") {
		return nil
	}
	// Digests are of one length, so the comparison gives no length away.
	want := sha256.Sum256([]byte(user + ":" + password))
	return func(r *http.Request) Access {
		gotUser, gotPassword, _ := r.BasicAuth()
		got := sha256.Sum256([]byte(gotUser + ":" + gotPassword))
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			verdictOf(r).user = user
			return WriteAccess
		}
		verdictOf(r).askPassword = true
		return NoAccess
	}
}

// AlreadyAuthorized grants write access to every request. It states that the
// application's own middleware lets only operators reach the handler.
func AlreadyAuthorized() Authorizer {
	return func(*http.Request) Access { return WriteAccess }
}

func loopbackHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	addr, err := netip.ParseAddr(host)
	return (err == nil && addr.IsLoopback()) || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}

func forwarded(r *http.Request) bool {
	return r.Header.Get("Forwarded")+r.Header.Get("X-Forwarded-For")+r.Header.Get("X-Real-Ip") != ""
}

// A verdict is an Access with what the ready-made authorizers have to add. It
// travels in the context, so it survives an Authorizer that wraps one of them.
type verdict struct {
	access      Access
	user        string
	reason      string
	askPassword bool
}

type verdictKey struct{}

func verdictOf(r *http.Request) *verdict {
	if v, ok := r.Context().Value(verdictKey{}).(*verdict); ok {
		return v
	}
	return new(verdict)
}

func (a Authorizer) decide(r *http.Request) verdict {
	v := verdict{reason: "You do not have access to this dashboard."}
	v.access = a(r.WithContext(context.WithValue(r.Context(), verdictKey{}, &v)))
	return v
}

func (v verdict) allowed() bool { return v.access == ReadAccess || v.access == WriteAccess }

// refuse answers in plain text, since the style sheet would be refused as well.
func (v verdict) refuse(w http.ResponseWriter) {
	if v.askPassword {
		w.Header().Set("WWW-Authenticate", `Basic realm="Fencepost", charset="UTF-8"`)
		http.Error(w, "Sign in to see this dashboard.", http.StatusUnauthorized)
		return
	}
	http.Error(w, v.reason, http.StatusForbidden)
}
