package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/server"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/postgres"
)

const homeHint = "run this with the server's user and its SEALBOX_HOME, and any SEALBOX_KEYS"

// askHome makes a request of this home's server.
func askHome(ctx context.Context, method, route string, out any) error {
	h, err := home.Find()
	if err != nil {
		return err
	}
	err = exchange(ctx, server.OperatorClient(string(h), h.DatabaseKey()), method, "https://sealbox/api/v1"+route, "", out)
	if failure, ok := errors.AsType[*url.Error](err); ok { // whose URL says nothing
		return withHint(failure.Err, homeHint+"; or set SEALBOX_URL and SEALBOX_TOKEN")
	}
	return err
}

// homeFlags find the database of a home.
type homeFlags struct{ database server.Database }

func (f *homeFlags) add(cmd *cobra.Command) { f.database.AddFlags(cmd.Flags()) }

// attach opens the database that the settings name, or else the one that the home's last server had. It makes and migrates nothing.
func (f *homeFlags) attach(cmd *cobra.Command, h home.Home) (*store.Store, error) {
	if err := server.Resolve(cmd.Flags(), serveCommand().Flags()); err != nil {
		return nil, err
	}
	last, err := readServed(h)
	if err != nil {
		return nil, withHint(err, homeHint)
	}
	database := f.database
	if database.Address == "" && last.PostgreSQL {
		return nil, withHint(errors.New("this home's server keeps its data in PostgreSQL"), "give its --database or --config")
	}
	if database.Address = cmp.Or(database.Address, last.SQLite, h.Path("sealbox.db")); !postgres.IsURL(database.Address) {
		if err := database.Check(); err != nil {
			return nil, err
		}
		if _, err := os.Stat(database.Address); err != nil {
			return nil, withHint(fmt.Errorf("there is no database at %s: %w", database.Address, cause(err)), homeHint)
		}
	}
	return database.Attach()
}

// fromStore reads the database in the place of a server that is not running.
func (f *homeFlags) fromStore(cmd *cobra.Command, read func(home.Home, *store.Store) error) error {
	h, err := home.Find()
	if err != nil {
		return err
	}
	db, err := f.attach(cmd, h)
	if err != nil {
		return err
	}
	defer db.Close()
	key, err := keys.ReadDatabaseKey(h.DatabaseKey())
	if err == nil {
		err = db.CheckSchema(cmd.Context())
	}
	if err == nil {
		err = withHint(db.UseKey(cmd.Context(), key), homeHint)
	}
	if err != nil {
		return err
	}
	return read(h, db)
}

var everyTenant = store.Scope{AllTenants: true}

func (o *operator) activity(cmd *cobra.Command) (report client.ActivityReport, err error) {
	if err = o.ask(cmd.Context(), http.MethodGet, "/activity", &report); errors.Is(err, server.ErrNoServer) {
		err = o.home.fromStore(cmd, func(h home.Home, db *store.Store) (err error) {
			remark(cmd, "%v, so this is what the database has: no running calls, and no memory", server.ErrNoServer)
			report.Scope = client.ScopeServer
			report.Activity, err = sandbox.Inventory(cmd.Context(), db, h.Path("data", "workspaces"), everyTenant)
			return err
		})
	}
	return report, err
}

func (o *operator) usage(cmd *cobra.Command, period client.Period) (report client.UsageReport, err error) {
	if err = o.ask(cmd.Context(), http.MethodGet, "/usage?"+period.Query().Encode(), &report); errors.Is(err, server.ErrNoServer) {
		err = o.home.fromStore(cmd, func(_ home.Home, db *store.Store) (err error) {
			report, err = engine.StoredUsage(cmd.Context(), db, everyTenant, period)
			return err
		})
	}
	return report, err
}
