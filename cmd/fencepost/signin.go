package main

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/dashboard"
)

// signInFlags are the ways to let several operators into the dashboard.
type signInFlags struct {
	usersFile, userHeader, proxies string
}

func (f *signInFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.usersFile, "users-file", "", "read users from this `path`, each on a line as NAME:PASSWORD")
	flags.StringVar(&f.userHeader, "user-header", "", "let in the user whom a sign-in proxy names in this `header`")
	flags.StringVar(&f.proxies, "trusted-proxy", "", "the sign-in proxies' `addresses` or networks, with commas between them")
	_ = cmd.MarkFlagFilename("users-file") // the flag exists
}

func (f *signInFlags) given() bool { return f.usersFile+f.userHeader+f.proxies != "" }

func (a *app) signIn(ctx context.Context, f signInFlags) (dashboard.Authorizer, error) {
	switch {
	case (f.userHeader == "") != (f.proxies == ""):
		return nil, usagef("--user-header and --trusted-proxy go together, since anyone can send a header")
	case f.usersFile != "" && f.userHeader != "":
		return nil, usagef("give either --users-file or --user-header, not both")
	case f.usersFile != "":
		return a.readUsers(ctx, f.usersFile)
	}
	var proxies []netip.Prefix
	for text := range strings.SplitSeq(f.proxies, ",") {
		text = strings.TrimSpace(text)
		prefix, err := netip.ParsePrefix(text)
		if addr, notOne := netip.ParseAddr(text); notOne == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			return nil, usagef("--trusted-proxy %q must be an address or a network, such as 10.0.0.5 or 10.0.0.0/24", text)
		}
		proxies = append(proxies, prefix)
	}
	return dashboard.ProxyHeader(f.userHeader, proxies...), nil
}

func (a *app) readUsers(ctx context.Context, path string) (dashboard.Authorizer, error) {
	name, text, err := a.readInput(ctx, path)
	if err != nil {
		return nil, err
	}
	passwords := map[string]string{}
	for n, line := range lines(text) {
		user, password, _ := strings.Cut(string(trimmed(line)), ":")
		switch user, password = strings.TrimSpace(user), strings.TrimSpace(password); {
		case strings.HasPrefix(user, "#"):
		case user == "" || password == "":
			return nil, fmt.Errorf("%s, line %d: write a user as NAME:PASSWORD", name, n)
		case passwords[user] != "":
			return nil, fmt.Errorf("%s, line %d: the user %q is there twice", name, n, user)
		default:
			passwords[user] = password
		}
	}
	if len(passwords) == 0 {
		return nil, fmt.Errorf("%s names no user", name)
	}
	return dashboard.BasicAuthUsers(passwords), nil
}
