package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sealbox-dev/sealbox/internal/backup"
	"github.com/sealbox-dev/sealbox/internal/durable"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/server"
)

func backupCommand() *cobra.Command {
	var f homeFlags
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy all that the server keeps into one file, with the server up or down",
		Long: `Copy the database, the keys, sandboxes' files and variables, snapshots and environments
into FILE (- is stdout). Run it on the server's machine, with its user and SEALBOX_HOME.

The file holds the signing keys and the secrets, and is not encrypted. Whoever reads it can forge receipts.`,
		Args: checked(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return takeBackup(cmd, &f, args[0]) },
	}
	f.add(cmd)
	return cmd
}

func takeBackup(cmd *cobra.Command, f *homeFlags, name string) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	signal.Ignore(syscall.SIGPIPE) // if the reader leaves, the hold must still be released
	h, err := home.Find()
	if err != nil {
		return err
	}
	db, err := f.attach(cmd, h)
	if err != nil {
		return err
	}
	defer db.Close()
	var summary backup.Summary
	take := func(to io.Writer) (err error) {
		if err := askHome(ctx, http.MethodPost, "/checkpoint", nil); err != nil && !errors.Is(err, server.ErrNoServer) && ctx.Err() == nil {
			remark(cmd, "not every server saved its memory sandboxes' variables: %v", err)
		}
		summary, err = backup.Take(ctx, to, h, db)
		return err
	}
	said := cmd.OutOrStdout()
	switch {
	case name != "-":
		err = writeBackup(name, take)
	case term.IsTerminal(int(os.Stdout.Fd())):
		err = errors.New("stdout is a terminal: name a file, or redirect it")
	default:
		name, said, err = "stdout", cmd.ErrOrStderr(), take(cmd.OutOrStdout())
	}
	if err != nil {
		return fmt.Errorf("no backup was made: %w", err)
	}
	fmt.Fprintf(said, "wrote %s: %s\nIt holds the signing keys and the secrets, unencrypted. Whoever reads it can forge receipts.\n", printable(name), describeBackup(summary))
	return remarkOnGaps(cmd, summary)
}

// writeBackup gives a file its name only once it is whole and on the disk. It replaces nothing but an earlier backup.
func writeBackup(name string, take func(io.Writer) error) error {
	if err := checkReplaceable(name); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(name), ".sealbox-backup-*.partial") // with mode 0600
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", filepath.Dir(name), cause(err))
	}
	defer os.Remove(file.Name())
	if err := cmp.Or(take(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), name); err != nil {
		return err
	}
	return durable.SyncFolder(filepath.Dir(name))
}

func checkReplaceable(name string) error {
	info, err := os.Lstat(name)
	switch {
	case name == "":
		return errors.New("the file's name is empty")
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s exists, and is not a plain file", name)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if info.Size() > 0 && !backup.IsBackup(file) {
		return fmt.Errorf("%s exists, and is not a backup", name)
	}
	return nil
}

func describeBackup(s backup.Summary) string {
	return fmt.Sprintf("sandboxes %d, snapshots %d, receipts %d, environments %d, as of %s", s.Sandboxes, s.Snapshots, s.Receipts, s.Environments, s.TakenAt.Format(time.RFC3339))
}

// remarkOnGaps fails if files are missing, so that a job which takes backups shows it.
func remarkOnGaps(cmd *cobra.Command, s backup.Summary) error {
	if len(s.Unsaved) > 0 {
		remark(cmd, "these memory sandboxes were busy or could not be saved, so the backup has their files and their last saved variables: %s", strings.Join(s.Unsaved, ", "))
	}
	if len(s.Damaged) > 0 {
		return fmt.Errorf("all else is there, but the server's own disk lacked files of these sandboxes or snapshots: %s", strings.Join(s.Damaged, ", "))
	}
	return nil
}
