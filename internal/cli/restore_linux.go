package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/internal/backup"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/server"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/postgres"
)

func restoreCommand() *cobra.Command {
	database := server.Database{Sync: true}
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty home and an empty database from a backup",
		Long: `Fill SEALBOX_HOME, which must be empty or absent, from FILE (- is stdin). Run it as the server's user.
The database is the home's own SQLite file, unless --database names another, which must have no tables.`,
		Args: checked(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := server.Resolve(cmd.Flags(), serveCommand().Flags()); err != nil {
				return err
			}
			summary, h, err := restore(cmd.Context(), database, args[0])
			if err != nil {
				return err
			}
			kept := "the SQLite file " + h.Path("sealbox.db")
			if postgres.IsURL(database.Address) {
				kept = "PostgreSQL"
			} else if database.Address != "" {
				kept = "the SQLite file " + database.Address
			}
			fmt.Fprintf(cmd.OutOrStdout(), "restored into %s and %s: %s\n", printable(string(h)), printable(kept), describeBackup(summary))
			return remarkOnGaps(cmd, summary)
		},
	}
	database.AddFlags(cmd.Flags())
	return cmd
}

const emptyHint = "nothing was changed; give a new SEALBOX_HOME and a new database, or stop the server and move the old ones aside"

func restore(ctx context.Context, database server.Database, name string) (summary backup.Summary, h home.Home, err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return summary, h, fmt.Errorf("cannot read %s: %w", name, cause(err))
		}
		defer file.Close()
	}
	context.AfterFunc(ctx, stop) // a second signal ends a read that is stuck
	if h, err = home.Open(); err != nil {
		return summary, h, err
	}
	lock, err := lockHome(h)
	if err != nil {
		return summary, h, err
	}
	defer lock.Close()
	if err := checkEmpty(ctx, h, database); err != nil {
		return summary, h, err
	}
	var attach func() (*store.Store, error)
	if database.Address != "" {
		attach = database.Attach
	}
	if summary, err = backup.Restore(ctx, file, h, attach); err != nil {
		return summary, h, fmt.Errorf("the restore failed: %w", err)
	}
	return summary, h, writeServed(h, database.Address, "")
}

// checkEmpty refuses before the work what a restore would refuse after it.
func checkEmpty(ctx context.Context, h home.Home, database server.Database) error {
	if err := backup.CheckEmpty(h); err != nil {
		return withHint(err, emptyHint)
	}
	var owner syscall.Stat_t
	if syscall.Stat(string(h), &owner) == nil && os.Geteuid() == 0 && owner.Uid != 0 {
		return withHint(fmt.Errorf("%s belongs to another user, whose server could not read what root restores", h), "run this as that user, and give the file on stdin with -")
	}
	if err := database.Check(); err != nil {
		return err
	}
	if _, err := os.Stat(database.Address); !postgres.IsURL(database.Address) && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	db, err := database.Attach()
	if err != nil {
		return err
	}
	defer db.Close()
	if err = db.CheckEmpty(ctx); errors.Is(err, store.ErrNotEmpty) {
		return withHint(err, emptyHint)
	}
	return err
}
