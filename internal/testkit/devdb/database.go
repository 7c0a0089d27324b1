package devdb

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	connectTimeout = 30 * time.Second
	dropTimeout    = 2 * time.Minute
)

// newOwner returns a prefix for database names that no other process has.
func newOwner() string { return "fencepost_tmp_" + strings.ToLower(rand.Text()[:16]) }

// CreateDatabase makes a database with a unique name and returns its URL. template is empty for an
// empty database, or else the name or URL of a database to copy, which nobody may be connected to.
// drop ends the database's sessions and removes it; whatever it fails to remove, Stop does.
func (s *Server) CreateDatabase(ctx context.Context, template string) (url string, drop func(), err error) {
	switch {
	case template == "":
		template = "template0" // unlike template1, it can have no session that blocks the copy
	case strings.Contains(template, "://") || strings.Contains(template, "="):
		cfg, err := pgconn.ParseConfig(template)
		if err != nil {
			return "", nil, fmt.Errorf("devdb: template: %w", err)
		}
		template = cfg.Database
	}
	name := fmt.Sprintf("%s_%d", s.owner, s.serial.Add(1))
	if err := s.exec(ctx, "CREATE DATABASE "+quote(name)+" TEMPLATE "+quote(template)); err != nil {
		return "", nil, fmt.Errorf("devdb: create a database (%s): %w", s.Source, err)
	}
	return withDatabase(s.URL, name), func() { s.drop(name) }, nil
}

func (s *Server) drop(name string) {
	ctx, cancel := context.WithTimeout(context.Background(), dropTimeout)
	defer cancel()
	_ = s.exec(ctx, "DROP DATABASE IF EXISTS "+quote(name)+" WITH (FORCE)")
}

// exec uses a connection of its own, so it works across restarts and from many goroutines.
func (s *Server) exec(ctx context.Context, sql string) error {
	conn, err := connect(ctx, s.URL, s.owner)
	if err != nil {
		return err
	}
	defer disconnect(conn)
	_, err = conn.Exec(ctx, sql)
	return err
}

func connect(ctx context.Context, connString, applicationName string) (*pgx.Conn, error) {
	cfg, err := pgx.ParseConfig(connString)
	if err != nil {
		return nil, err
	}
	// These are meant for pgxpool; the server would refuse them.
	for name := range cfg.RuntimeParams {
		if strings.HasPrefix(name, "pool_") {
			delete(cfg.RuntimeParams, name)
		}
	}
	cfg.RuntimeParams["application_name"] = applicationName
	if cfg.ConnectTimeout == 0 {
		cfg.ConnectTimeout = connectTimeout
	}
	return pgx.ConnectConfig(ctx, cfg)
}

func disconnect(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	_ = conn.Close(ctx)
}

// version returns the server's version without the packager's suffix.
func version(conn *pgx.Conn) string {
	v, _, _ := strings.Cut(conn.PgConn().ParameterStatus("server_version"), " ")
	return v
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// urlParts splits a URL around its path. net/url would refuse some lists of hosts, and would
// re-encode the query.
var urlParts = regexp.MustCompile(`^(postgres(?:ql)?://(?:[^@/]*@)?[^/?]*)[^?]*\??(.*)$`)

// withDatabase points a connection string, in URL or keyword form, at another database.
func withDatabase(connString, name string) string {
	parts := urlParts.FindStringSubmatch(connString)
	if parts == nil {
		return connString + " dbname=" + name
	}
	params := slices.DeleteFunc(strings.Split(parts[2], "&"), func(p string) bool {
		return p == "" || strings.HasPrefix(p, "dbname=") || strings.HasPrefix(p, "database=")
	})
	return strings.TrimSuffix(parts[1]+"/"+name+"?"+strings.Join(params, "&"), "?")
}

func loopbackURL(port int, password string) string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword("postgres", password),
		Host:     net.JoinHostPort("127.0.0.1", strconv.Itoa(port)),
		Path:     "/postgres",
		RawQuery: "sslmode=disable",
	}
	return u.String()
}
