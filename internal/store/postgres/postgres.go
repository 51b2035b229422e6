// Package postgres opens a store on a PostgreSQL server, which several
// replicas can share.
package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sealbox-dev/sealbox/internal/store"
)

const (
	connections    = 16
	connectTimeout = 5 * time.Second
	diskFull       = "53100"
)

// IsURL reports whether a database setting names a PostgreSQL server.
func IsURL(database string) bool {
	return strings.HasPrefix(database, "postgres://") || strings.HasPrefix(database, "postgresql://")
}

// Open connects to the database at a postgres:// URL. What the URL leaves out
// comes from the usual PG* variables. With sync, commits wait for the disk even
// if the server's setting says that they need not.
func Open(ctx context.Context, url string, sync bool) (*store.Store, error) {
	db, config, err := connect(url, sync)
	if err != nil {
		return nil, err
	}
	opened, err := store.Open(ctx, db, dialect{})
	if err != nil {
		return nil, fmt.Errorf("opening the database %s on %s: %w", config.Database, config.Host, err)
	}
	return opened, nil
}

// Attach is Open for store.Attach.
func Attach(url string, sync bool) (*store.Store, error) {
	db, _, err := connect(url, sync)
	if err != nil {
		return nil, err
	}
	return store.Attach(db, dialect{}), nil
}

func connect(url string, sync bool) (*sql.DB, *pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The parser's own message may quote the password.
		return nil, nil, errors.New("the database URL is not valid: write postgres://USER:PASSWORD@HOST:PORT/NAME, with special characters percent-encoded")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "sealbox"
	}
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) (err error) {
		if sync { // every other value waits for the disk, and some for standbys too
			_, err = conn.Exec(ctx, `SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`)
		}
		return err
	}))
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return db, config, nil
}

type dialect struct{}

func (dialect) Types() store.Types {
	return store.Types{Text: `TEXT COLLATE "C"`, Bytes: "BYTEA", Serial: "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"}
}

// The lock's number is "sealbox" in ASCII.
func (dialect) SchemaLock() string { return `SELECT pg_advisory_xact_lock(x'7365616c626f78'::bigint)` }

func (dialect) CountTables() string {
	return `SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()`
}

func (dialect) Embedded() bool { return false }

func (dialect) SetFlush(bool) string { return "" }

func (dialect) Full(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == diskFull
}

func (dialect) Rewrite(ctx context.Context, db *sql.DB, tables []string) error {
	_, err := db.ExecContext(ctx, `VACUUM FULL `+strings.Join(tables, ", "))
	return err
}

func (dialect) RetryWhenFull(_ *sql.DB, _ bool, retry func() error) error { return retry() }

func (dialect) Maintain(*sql.DB, func(func())) error { return nil }
