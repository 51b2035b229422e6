package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/server"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/postgres"
)

const servedFile = "served.json"

// served is what the last server of a home left there, so that a command which
// lacks its settings can still find its sandboxes.
type served struct {
	SQLite      string `json:"sqlite,omitempty"`      // the file, unless it is the home's own
	PostgreSQL  bool   `json:"postgresql,omitempty"`  // its URL is not kept, as it may hold a password
	Environment string `json:"environment,omitempty"` // the name of its default one
}

func writeServed(h home.Home, database, env string) error {
	s := served{PostgreSQL: postgres.IsURL(database), Environment: env}
	if !s.PostgreSQL && database != "" {
		s.SQLite = absolute(database)
	}
	data, _ := json.Marshal(s) // strings always encode
	return os.WriteFile(h.Path(servedFile), data, 0o600)
}

func readServed(h home.Home) (s served, err error) {
	data, err := os.ReadFile(h.Path(servedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	if err != nil {
		return s, fmt.Errorf("reading %s: %w", h.Path(servedFile), err)
	}
	return s, nil
}

// envGuard keeps a command from taking an environment away from kept sandboxes.
type envGuard struct {
	force    bool
	database server.Database
	settings *pflag.FlagSet // apart from the command's own flags, whose --python is not the server's
}

func (g *envGuard) add(cmd *cobra.Command, verb string) {
	g.settings = pflag.NewFlagSet("", pflag.ContinueOnError)
	g.database.AddFlags(g.settings)
	cmd.Flags().AddFlagSet(g.settings)
	cmd.Flags().BoolVar(&g.force, "force", false, verb+" the environment even if sandboxes use it")
}

// check refuses if the environment exists and unexpired sandboxes or snapshots use it.
func (g *envGuard) check(ctx context.Context, h home.Home, name string) error {
	if names, _ := environment.List(h.Environments()); g.force || !slices.Contains(names, name) {
		return nil
	}
	users, err := g.users(ctx, h, name)
	if err != nil {
		return withHint(fmt.Errorf("cannot tell whether sandboxes use %s: %w", name, err), "give the server's --database or --config, or go on with --force")
	}
	if len(users) == 0 {
		return nil
	}
	const shown = 10
	if len(users) > shown {
		users = append(users[:shown], fmt.Sprintf("and %d more", len(users)-shown))
	}
	return withHint(fmt.Errorf("sandboxes use %s: %s", name, strings.Join(users, ", ")), "delete them or let them expire, or go on with --force, which may break them")
}

func (g *envGuard) users(ctx context.Context, h home.Home, name string) (users []string, err error) {
	if err := server.Resolve(g.settings, serveCommand().Flags()); err != nil {
		return nil, err
	}
	last, err := readServed(h)
	if err != nil {
		return nil, err
	}
	database := g.database
	if database.Address == "" {
		if last.PostgreSQL {
			return nil, errors.New("the server keeps them in PostgreSQL")
		}
		database.Address = cmp.Or(last.SQLite, h.Path("sealbox.db"))
		if _, err := os.Stat(database.Address); errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
	}
	db, err := database.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if err := server.Unlock(ctx, db, h.DatabaseKey()); err != nil {
		return nil, err
	}
	all, err := db.UnexpiredSandboxes(ctx, everyTenant, time.Now())
	snapshots, failed := db.UnexpiredSnapshots(ctx)
	for _, snapshot := range snapshots {
		all = append(all, store.Sandbox{ID: "the snapshot " + snapshot.ID, Owner: snapshot.Owner, Spec: snapshot.Facts})
	}
	for _, sandbox := range all {
		var spec struct{ Environment string }
		if err := json.Unmarshal(sandbox.Spec, &spec); err != nil {
			return nil, fmt.Errorf("sandbox %s: %w", sandbox.ID, err)
		}
		if spec.Environment == name || spec.Environment == environment.Default && last.Environment == name {
			users = append(users, fmt.Sprintf("%s (tenant %q)", sandbox.ID, sandbox.Owner.Tenant))
		}
	}
	return users, cmp.Or(err, failed)
}
