package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
)

const connectTimeout = 10 * time.Second

var (
	// urlPassword runs to the last @, since people paste passwords that hold one.
	urlPassword     = regexp.MustCompile(`(://[^:/\s]*:).*@`)
	keywordPassword = regexp.MustCompile(`(?i)(password\s*=\s*)('(\\.|[^'\\])*'|\S+)`)
)

// withoutPasswords masks connection strings' passwords, as in an error that
// quotes a URL typed in the wrong place.
func withoutPasswords(s string) string {
	return keywordPassword.ReplaceAllString(urlPassword.ReplaceAllString(s, "${1}xxxxx@"), "${1}xxxxx")
}

// connect returns the invocation's pool, once the server has answered.
func (a *app) connect(ctx context.Context) (*pgxpool.Pool, error) {
	if a.pool != nil {
		return a.pool, nil
	}
	cfg, err := a.poolConfig()
	if err != nil {
		return nil, err
	}
	if err := a.configureKeys(ctx, cfg); err != nil {
		return nil, err
	}
	if a.pool, err = pgxpool.NewWithConfig(ctx, cfg); err != nil {
		return nil, err
	}
	return a.pool, a.pool.Ping(ctx)
}

func (a *app) poolConfig() (*pgxpool.Config, error) {
	target := strings.TrimSpace(cmp.Or(a.databaseURL, a.getenv("DATABASE_URL")))
	// An env file that Docker reads keeps its quotes.
	if n := len(target); n > 1 && target[0] == target[n-1] && (target[0] == '"' || target[0] == '\'') {
		target = target[1 : n-1]
	}
	// With nothing set, pgx would try whatever server runs on this host.
	named := slices.ContainsFunc([]string{"PGHOST", "PGPORT", "PGDATABASE", "PGSERVICE"}, func(name string) bool { return a.getenv(name) != "" })
	if target == "" && !named {
		return nil, usagef("no database is named; set DATABASE_URL, or PGHOST and PGDATABASE, or pass --database-url")
	}
	cfg, err := parseTarget(target)
	if err != nil {
		return nil, err
	}
	if a.schema != nil {
		a.schema.Configure(cfg)
	}
	if err := store.SchemaIn(&cfg.ConnConfig.Config).Err(); err != nil {
		return nil, err
	}
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, connectTimeout)
	params := cfg.ConnConfig.RuntimeParams
	params["application_name"] = cmp.Or(params["application_name"], "fencepost-cli")
	return cfg, nil
}

// parseTarget never quotes a malformed string, in which any part may be the password.
func parseTarget(target string) (*pgxpool.Config, error) {
	isURL := strings.HasPrefix(target, "postgres://") || strings.HasPrefix(target, "postgresql://")
	scheme, _, hasScheme := strings.Cut(target, "://")
	if !isURL && hasScheme && !strings.Contains(scheme, "=") || isURL && spillsPassword(target) {
		return nil, errMalformedTarget
	}
	cfg, err := pgxpool.ParseConfig(target)
	if err == nil {
		return cfg, nil
	}
	if _, malformed := url.Parse(target); target == "" || isURL && malformed == nil {
		return nil, fmt.Errorf("the connection settings are not valid: %w", cmp.Or(errors.Unwrap(err), err))
	}
	return nil, errMalformedTarget
}

var errMalformedTarget = errors.New("the database URL is not valid; write it as postgres://USER@HOST:PORT/DATABASE, " +
	"and percent-encode any of @ / ? # % or a space in a password")

// spillsPassword reports whether an @ / ? or # in a password has cut it short,
// so that the rest would be taken for a host, a port or a database.
func spillsPassword(target string) bool {
	_, rest, _ := strings.Cut(target, "://")
	end := strings.IndexAny(rest+"/", "/?#")
	path, query, _ := strings.Cut(rest[end:], "?")
	firstKey, _, _ := strings.Cut(query, "=")
	return strings.Count(rest[:end], "@") > 1 || strings.Contains(path+firstKey, "@")
}
