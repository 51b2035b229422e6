package server

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/postgres"
	"github.com/sealbox-dev/sealbox/internal/store/sqlite"
)

// Database holds the settings that find the store, which the token commands
// share with the server.
type Database struct {
	Address string
	Sync    bool
}

// AddFlags defines the settings, and the one that names the config file.
func (d *Database) AddFlags(flags *pflag.FlagSet) {
	flags.String("config", "", "a TOML `FILE` of settings, named as the flags of serve are")
	flags.StringVar(&d.Address, "database", "", "a postgres:// `URL` or a SQLite file (default: sealbox.db in the home)")
}

// Check refuses an address that, taken for a file's name, would quietly start an empty database.
func (d *Database) Check() error {
	if !postgres.IsURL(d.Address) && (strings.Contains(d.Address, "://") || strings.Contains(d.Address, "host=")) {
		return errors.New("the database must be a postgres:// URL or the path of a SQLite file")
	}
	return nil
}

// Attach opens the store at an address that is given and checked, and does not migrate it.
func (d *Database) Attach() (*store.Store, error) {
	if postgres.IsURL(d.Address) {
		return postgres.Attach(d.Address, d.Sync)
	}
	return sqlite.Attach(d.Address, sqlite.Options{Sync: d.Sync})
}

// Open opens the store.
func (d *Database) Open(ctx context.Context) (*store.Store, error) {
	path := d.Address
	switch err := d.Check(); {
	case err != nil:
		return nil, err
	case postgres.IsURL(path):
		return postgres.Open(ctx, path, d.Sync)
	case path == "":
		h, err := home.Open()
		if err != nil {
			return nil, err
		}
		path = h.Path("sealbox.db")
	}
	return sqlite.Open(ctx, path, sqlite.Options{Sync: d.Sync})
}

// Unlock gives a store the key in a file, which is made if there is none and the store needs none.
func Unlock(ctx context.Context, db *store.Store, keyFile string) error {
	key, err := keys.ReadDatabaseKey(keyFile)
	if err == nil && key == nil {
		needed := db.UseKey(ctx, nil)
		if needed == nil {
			key, err = keys.CreateDatabaseKey(keyFile)
		} else if key, err = keys.ReadDatabaseKey(keyFile); key == nil && err == nil { // another replica may just have made it
			if err = needed; errors.Is(err, store.ErrKey) {
				err = fmt.Errorf("the database is encrypted, and its key %s is missing: restore that file; nothing was changed", keyFile)
			}
		}
	}
	if err == nil {
		err = db.UseKey(ctx, key)
	}
	if errors.Is(err, store.ErrKey) {
		return fmt.Errorf("%w than %s: restore the right file; nothing was changed", err, keyFile)
	}
	return err
}
