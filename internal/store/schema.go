package store

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"weak"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// SchemaSetting is the connection setting that names the schema.
	SchemaSetting = "fencepost.schema"

	defaultSchema = "fencepost"
	// longestSchema leaves room for the prefixes of the history table and the channel, in 63 bytes.
	longestSchema = 40
)

// Schema is the PostgreSQL schema that holds one installation. The zero value is the default one.
type Schema struct {
	name string
	// err, if set, says why name is invalid. No statement runs in such a schema.
	err error
}

var schemaName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// SchemaNamed returns the schema of that name, folded to lower case as PostgreSQL folds an unquoted one.
func SchemaNamed(name string) Schema {
	typed := strings.TrimSpace(name)
	var problem string
	switch name = strings.ToLower(typed); {
	case name == "":
		problem = "is empty; leave the setting out to use the default schema"
	case !schemaName.MatchString(typed):
		problem = "may hold only ASCII letters, digits and underscores, and may not start with a digit"
	case len(name) > longestSchema:
		problem = fmt.Sprintf("has %d characters; the limit is %d", len(name), longestSchema)
	case name == "public" || name == "information_schema" || strings.HasPrefix(name, "pg_"):
		problem = "is PostgreSQL's; Fencepost needs a schema of its own"
	case name == defaultSchema:
		return Schema{}
	default:
		return Schema{name: name}
	}
	return Schema{err: fmt.Errorf("the schema name %.60q %s", typed, problem)}
}

// Name is the schema's name, without quotes.
func (s Schema) Name() string {
	if s.name == "" {
		return defaultSchema
	}
	return s.name
}

// IsDefault reports whether this is the schema "fencepost".
func (s Schema) IsDefault() bool { return s.name == "" && s.err == nil }

// Err says what is wrong with the name that was given, if anything.
func (s Schema) Err() error { return s.err }

// Hint adds the schema to the quoted commands in one of Fencepost's own
// texts. Without it, they would act on the default schema.
func (s Schema) Hint(text string) string {
	if s.name == "" {
		return text
	}
	return strings.ReplaceAll(text, `"fencepost `, `"fencepost --schema `+s.name+" ")
}

// Missing explains an error for which [SchemaMissing] holds, on a handle of the user's.
func (s Schema) Missing() string {
	text := "the " + s.Name() + " schema is missing or outdated; " + s.Hint(MigrateHint)
	if s.IsDefault() {
		text += " (for another schema through database/sql, see worker.InSchema)"
	}
	return text
}

// schemaOption finds the setting in the parameter "options", which is the form that libpq accepts too.
var schemaOption = regexp.MustCompile(`(?i)(?:^|\s)(?:-c\s*|--)fencepost\.schema=(\S*)`)

// SchemaIn returns the schema that a connection's settings name.
func SchemaIn(cfg *pgconn.Config) Schema {
	for key, name := range cfg.RuntimeParams {
		if strings.EqualFold(key, SchemaSetting) {
			return SchemaNamed(name)
		}
	}
	if found := schemaOption.FindAllStringSubmatch(cfg.RuntimeParams["options"], -1); found != nil {
		return SchemaNamed(found[len(found)-1][1])
	}
	return Schema{}
}

// Configure makes the pool's connections work in s. The setting is withheld from the
// server, because a pooler refuses a connection with a parameter that it does not know.
func (s Schema) Configure(cfg *pgxpool.Config) {
	withoutSetting(cfg.ConnConfig.RuntimeParams)
	cfg.ConnConfig.RuntimeParams[SchemaSetting] = s.Name()
	before := cfg.BeforeConnect
	cfg.BeforeConnect = func(ctx context.Context, c *pgx.ConnConfig) error {
		if before != nil {
			if err := before(ctx, c); err != nil {
				return err
			}
		}
		withoutSetting(c.RuntimeParams)
		after := c.AfterConnect
		c.AfterConnect = func(ctx context.Context, pg *pgconn.PgConn) (err error) {
			if after != nil {
				err = after(ctx, pg)
			}
			pg.CustomData()[SchemaSetting] = s
			return err
		}
		return nil
	}
}

func withoutSetting(params map[string]string) {
	for key := range params {
		if strings.EqualFold(key, SchemaSetting) {
			delete(params, key)
		}
	}
	if options := params["options"]; schemaOption.MatchString(options) {
		if params["options"] = strings.TrimSpace(schemaOption.ReplaceAllString(options, "")); params["options"] == "" {
			delete(params, "options")
		}
	}
}

// SchemaOf returns the schema of a pool, connection or transaction, without asking the server.
func SchemaOf(db any) Schema {
	s, _ := statedSchema(db)
	return s
}

// SchemaFor is SchemaOf for a user's handle. If that hides its connection, as those
// of database/sql do, the answer is the schema of the job, request or ledger.With in ctx.
func SchemaFor(ctx context.Context, db any) Schema {
	s, stated := statedSchema(db)
	if !stated {
		s, _ = ctx.Value(schemaKey{}).(Schema)
	}
	return s
}

type schemaKey struct{}

// WithSchema returns a context in which [SchemaFor] falls back on s.
func WithSchema(ctx context.Context, s Schema) context.Context {
	if outer, _ := ctx.Value(schemaKey{}).(Schema); outer == s {
		return ctx
	}
	return context.WithValue(ctx, schemaKey{}, s)
}

func statedSchema(db any) (_ Schema, stated bool) {
	// A nil pool, or an application's mock of a pgx.Tx, states no schema.
	defer func() { _ = recover() }()
	switch db := db.(type) {
	case interface{ Schema() Schema }:
		return db.Schema(), true
	case *pgxpool.Pool:
		return remembered(db, schemaOfPool), true
	case *pgx.Conn:
		return remembered(db, schemaOfConn), true
	case interface{ Conn() *pgx.Conn }: // a transaction, or a pool's connection
		return remembered(db.Conn(), schemaOfConn), true
	case interface{ Config() *pgxpool.Config }: // a type that embeds a pool
		return SchemaIn(&db.Config().ConnConfig.Config), true
	case interface{ Config() *pgx.ConnConfig }: // a type that embeds a connection
		return SchemaIn(&db.Config().Config), true
	}
	return Schema{}, false
}

func schemaOfPool(pool *pgxpool.Pool) Schema { return SchemaIn(&pool.Config().ConnConfig.Config) }

func schemaOfConn(conn *pgx.Conn) Schema {
	if s, configured := conn.PgConn().CustomData()[SchemaSetting].(Schema); configured {
		return s
	}
	return SchemaIn(&conn.Config().Config)
}

// schemas maps weak pointers to pools and connections to their Schema, because Config makes a deep copy.
var schemas sync.Map

func remembered[T any](handle *T, read func(*T) Schema) Schema {
	key := weak.Make(handle)
	if s, ok := schemas.Load(key); ok {
		return s.(Schema)
	}
	s := read(handle)
	if _, known := schemas.LoadOrStore(key, s); !known {
		runtime.AddCleanup(handle, func(key weak.Pointer[T]) { schemas.Delete(key) }, key)
	}
	return s
}
