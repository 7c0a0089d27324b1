package dashboard

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
)

// SetOperator is called by an [Authorizer], with the request that it was given, to say who
// is asking. Actions are recorded under that name, which may have up to 128 bytes.
// Middleware around the dashboard can use [admin.WithOperator] instead.
func SetOperator(r *http.Request, name string) { verdictOf(r).user = strings.TrimSpace(name) }

// BasicAuthUsers is [BasicAuth] for several users, given as names with their passwords.
// It returns nil if there are none, or if BasicAuth would for one of them.
func BasicAuthUsers(passwords map[string]string) Authorizer {
	var users []Authorizer
	for user, password := range passwords {
		users = append(users, BasicAuth(user, password))
	}
	if len(users) == 0 || slices.ContainsFunc(users, func(a Authorizer) bool { return a == nil }) {
		return nil
	}
	return func(r *http.Request) Access {
		// Every user is tried, so the time taken does not tell which exist.
		access := NoAccess
		for _, authorize := range users {
			access = max(access, authorize(r))
		}
		return access
	}
}

// ProxyHeader grants write access to the user whom a sign-in proxy names in a header, such as
// X-Forwarded-Email. Anyone can send a header, so it counts only from the proxies' addresses,
// and the proxy must replace one that the browser sent. Without a header or a valid prefix, it returns nil.
func ProxyHeader(header string, proxies ...netip.Prefix) Authorizer {
	header, proxies = strings.TrimSpace(header), slices.Clone(proxies)
	if header == "" || len(proxies) == 0 || slices.ContainsFunc(proxies, func(p netip.Prefix) bool { return !p.IsValid() }) {
		return nil
	}
	return func(r *http.Request) Access {
		peer, _ := netip.ParseAddrPort(r.RemoteAddr) // no prefix contains the zero address
		names := r.Header.Values(header)
		trusted := slices.ContainsFunc(proxies, func(p netip.Prefix) bool { return p.Contains(peer.Addr().Unmap()) })
		if !trusted || len(names) != 1 || strings.TrimSpace(names[0]) == "" {
			verdictOf(r).reason = "This dashboard answers only through its sign-in proxy."
			return NoAccess
		}
		SetOperator(r, names[0])
		return WriteAccess
	}
}

// actionContext names the operator. It outlasts the request, since closing the tab must not stop a bulk action half way.
func actionContext(r *http.Request) (context.Context, context.CancelFunc) {
	ctx := admin.WithNote(context.WithoutCancel(r.Context()), r.PostForm.Get("note"))
	if user := visitOf(r).user; user != "" {
		ctx = admin.WithOperator(ctx, user)
	}
	return context.WithTimeout(ctx, actionTimeout)
}
