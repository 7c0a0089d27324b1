package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/store"
)

const passwordVariable = "FENCEPOST_DASHBOARD_PASSWORD"

type dashboardFlags struct {
	signInFlags
	listen, prefix, user, passwordFile string
	readOnly                           bool
}

func (a *app) dashboardCommand() *cobra.Command {
	var f dashboardFlags
	cmd := &cobra.Command{
		Use: "dashboard", Short: "Serve the web dashboard", Args: cobra.NoArgs,
		Long: `Serve the web dashboard until interrupted.

Without a password it listens on loopback only, and answers only requests made on
this machine. With one, from --password-file or ` + passwordVariable + `,
it may listen anywhere and asks for it. It speaks plain HTTP, so put a proxy that
adds TLS in front of any other address.

For several operators, use --users-file, or --user-header behind a sign-in proxy.`,
		PreRunE: refuseBlank("listen", "user", "password-file", "users-file", "user-header"),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.dashboard(cmd.Context(), f) },
	}
	f.bind(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8080", "the `address` to listen on")
	flags.StringVar(&f.prefix, "prefix", "", "serve under this `path`, such as /jobs")
	flags.BoolVar(&f.readOnly, "read-only", false, "offer no actions")
	flags.StringVar(&f.user, "user", "", "the `name` to sign in with (default admin)")
	flags.StringVar(&f.passwordFile, "password-file", "", "read the password from this `path`")
	_ = cmd.MarkFlagFilename("password-file") // the flag exists
	return cmd
}

// exposure is where the dashboard listens, and whom it lets in.
type exposure struct {
	address   string
	loopback  bool
	authorize dashboard.Authorizer
}

// expose decides without touching the network. No name is looked up, so none can
// turn out to mean another address than it seemed to.
func (a *app) expose(ctx context.Context, f dashboardFlags) (exposure, error) {
	listen := strings.TrimSpace(f.listen)
	if _, err := strconv.ParseUint(listen, 10, 16); err == nil {
		listen = "localhost:" + listen
	}
	host, port, err := net.SplitHostPort(listen)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return exposure{}, usagef("--listen %q must be a host and a port, such as 127.0.0.1:8080", f.listen)
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	e := exposure{address: net.JoinHostPort(host, port), loopback: err == nil && ip.IsLoopback()}

	switch password, err := a.dashboardPassword(ctx, f); {
	case err != nil:
		return e, err
	case f.given() && password+f.user != "":
		return e, usagef("--users-file and --user-header do not go with a single user's name or password")
	case f.given():
		e.authorize, err = a.signIn(ctx, f.signInFlags)
		return e, err
	case password != "":
		if e.authorize = dashboard.BasicAuth(cmp.Or(f.user, "admin"), password); e.authorize == nil {
			return e, usagef("--user cannot hold a colon")
		}
	case !e.loopback:
		return e, usagef("%s is not a loopback address, so it needs a password: set %s or pass --password-file", listen, passwordVariable)
	case f.user != "":
		return e, usagef("--user needs a password: set %s or pass --password-file", passwordVariable)
	default:
		e.authorize = dashboard.Loopback()
	}
	return e, nil
}

func (a *app) dashboardPassword(ctx context.Context, f dashboardFlags) (string, error) {
	if f.passwordFile == "" {
		return strings.TrimSpace(a.getenv(passwordVariable)), nil
	}
	name, text, err := a.readInput(ctx, f.passwordFile)
	password := string(trimmed(text))
	if err == nil && (password == "" || strings.ContainsAny(password, "\r\n")) {
		err = fmt.Errorf("%s must hold the password on one line", name)
	}
	return password, err
}

func (a *app) dashboard(ctx context.Context, f dashboardFlags) error {
	e, err := a.expose(ctx, f)
	if err != nil {
		return err
	}
	pool, version, err := a.versioned(ctx)
	if err != nil {
		return err
	}
	if version < store.Version {
		return errors.New(a.migrateFirst())
	}
	// The text handler quotes whatever a terminal would act on.
	logs := slog.NewTextHandler(a.stderr, nil)
	handler, err := dashboard.New(pool, dashboard.Config{Prefix: f.prefix, Authorize: e.authorize, ReadOnly: f.readOnly, Logger: slog.New(logs)})
	if err != nil {
		return usageError{err}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", e.address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	if !e.loopback && f.userHeader == "" {
		a.note("Warning: the password and the pages travel in plain HTTP. Put a proxy that adds TLS in front.")
	}
	home := url.URL{Scheme: "http", Host: listener.Addr().String(), Path: strings.TrimSuffix(path.Join("/", strings.TrimSpace(f.prefix)), "/") + "/"}
	if err := show(a, map[string]string{"url": home.String()}, func(p *page) { p.line("Serving %s until Ctrl-C.", &home) }); err != nil {
		return errors.Join(err, listener.Close())
	}
	return serve(ctx, listener, &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(logs, slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
	})
}

// serve runs server until ctx ends, and then gives requests five seconds to finish.
func serve(ctx context.Context, listener net.Listener, server *http.Server) error {
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends what is left
	<-failed
	return server.Close()
}
