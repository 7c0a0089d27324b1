package devdb

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// startShared joins the server at DATABASE_URL, which other processes may be using too.
func startShared(ctx context.Context, _ Options) (*Server, error) {
	s := &Server{URL: env(envURL), owner: newOwner()}
	if s.URL == "" {
		return nil, fmt.Errorf("%s is not set", envURL)
	}
	var err error
	s.beacon, err = connect(ctx, s.URL, s.owner)
	if _, malformed := errors.AsType[*pgconn.ParseConfigError](err); malformed {
		// The parser quotes the string, and cannot always find the password in a broken one.
		return nil, fmt.Errorf("%s is not a usable connection string, such as postgres://user:password@host:5432/database", envURL)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", envURL, err)
	}
	if _, err := s.beacon.Exec(ctx, "SET idle_session_timeout = 0"); err != nil {
		disconnect(s.beacon)
		return nil, fmt.Errorf("%s (PostgreSQL 14 or later is needed): %w", envURL, err)
	}
	cfg := s.beacon.Config()
	s.Source = fmt.Sprintf("version %s at %s (host %s, port %d)", version(s.beacon), envURL, cfg.Host, cfg.Port)
	s.dropOrphans(ctx)
	return s, nil
}

// orphansSQL finds this role's databases that a killed process left behind: they have a name of our
// making, their owner's beacon is gone, and nobody is connected to them.
const orphansSQL = `
SELECT d.datname::text
FROM pg_database d
WHERE d.datname ~ '^fencepost_tmp_[a-z2-7]{16}_[0-9]+$'
  AND pg_get_userbyid(d.datdba) = current_user
  AND NOT EXISTS (
    SELECT FROM pg_stat_activity a
    WHERE a.datid = d.oid OR a.application_name = regexp_replace(d.datname, '_[0-9]+$', ''))`

// dropOrphans does what it can; the next process tries again.
func (s *Server) dropOrphans(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, dropTimeout)
	defer cancel()
	for _, name := range s.databases(ctx, orphansSQL) {
		_ = s.exec(ctx, "DROP DATABASE IF EXISTS "+quote(name))
	}
}

func (s *Server) leaveShared() {
	defer disconnect(s.beacon)
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	const mine = "SELECT datname::text FROM pg_database WHERE starts_with(datname, $1)"
	for _, name := range s.databases(ctx, mine, s.owner+"_") {
		s.drop(name)
	}
}

// databases returns the names that query selects, or none if the server cannot be asked.
func (s *Server) databases(ctx context.Context, query string, args ...any) []string {
	conn, err := connect(ctx, s.URL, s.owner)
	if err != nil {
		return nil
	}
	defer disconnect(conn)
	rows, _ := conn.Query(ctx, query, args...) // CollectRows returns the error
	names, _ := pgx.CollectRows(rows, pgx.RowTo[string])
	return names
}
