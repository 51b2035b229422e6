//go:build linux

package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/durable"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/sqlite"
)

// Staging is the folder in a home where a restore works. It goes last, so a home that has it is not whole.
const Staging = ".restoring"

// CheckEmpty refuses a home that has anything but what a restore left before it placed a file.
func CheckEmpty(h home.Home) error {
	entries, err := os.ReadDir(string(h))
	for _, entry := range entries {
		if name := entry.Name(); name != Staging && name != "lost+found" {
			return fmt.Errorf("the home %s is not empty: it has %s", h, name)
		}
	}
	return err
}

// Restore fills an empty home, which the caller has locked, and the empty database that attach opens.
// If attach is nil, that is the home's own SQLite file. Nothing is placed until all has been checked.
func Restore(ctx context.Context, from io.Reader, h home.Home, attach func() (*store.Store, error)) (summary Summary, err error) {
	staging := h.Path(Staging)
	if err := CheckEmpty(h); err != nil {
		return summary, err
	}
	if err := cmp.Or(os.RemoveAll(staging), durable.MkdirAll(staging, 0o700)); err != nil {
		return summary, err
	}
	if attach == nil {
		attach = func() (*store.Store, error) {
			return sqlite.Attach(filepath.Join(staging, "sealbox.db"), sqlite.Options{Sync: true})
		}
	}
	if summary, err = stage(ctx, from, h, attach); err != nil {
		return Summary{}, errors.Join(cmp.Or(context.Cause(ctx), err), os.RemoveAll(staging))
	}
	if err := os.RemoveAll(filepath.Join(staging, databaseDir)); err != nil {
		return summary, err
	}
	entries, err := os.ReadDir(staging)
	for i := 0; err == nil && i < len(entries); i++ {
		err = os.Rename(filepath.Join(staging, entries[i].Name()), h.Path(entries[i].Name()))
	}
	if err == nil {
		err = cmp.Or(durable.SyncFolder(string(h)), os.Remove(staging), durable.SyncFolder(string(h)))
	}
	return summary, err
}

// stage unpacks an archive, and ends with the database's commit.
func stage(ctx context.Context, from io.Reader, h home.Home, attach func() (*store.Store, error)) (summary Summary, err error) {
	staging := h.Path(Staging)
	root, err := os.OpenRoot(staging)
	if err != nil {
		return summary, err
	}
	defer root.Close()
	u, err := unpack(ctx, from, root)
	if err != nil {
		return summary, err
	}
	if _, err := keys.Load(filepath.Join(staging, keysDir)); err != nil {
		return summary, damaged("%w", err)
	}
	if filepath.Clean(h.Keys()) != h.Path(keysDir) {
		made, failed := placeKeys(filepath.Join(staging, keysDir), h.Keys())
		defer func() {
			for i := 0; err != nil && i < len(made); i++ {
				_ = os.Remove(made[i]) // err is the one to report
			}
		}()
		if failed != nil {
			return summary, failed
		}
	}
	environments, err := environment.List(filepath.Join(staging, environmentsDir))
	if err = cmp.Or(err, u.setModes(), flush(staging)); err != nil {
		return summary, err
	}
	db, err := attach()
	if err != nil {
		return summary, err
	}
	err = db.Load(ctx, u.header.Schema, u.dump, func(view *store.View) (err error) {
		summary, err = u.settle(view)
		return err
	})
	summary.Environments = len(environments)
	return summary, errors.Join(err, db.Close())
}

// dump yields the rows that were unpacked.
func (u *unpacker) dump(yield func(*store.Rows, error) bool) {
	for number := 1; number <= u.rows; number++ {
		var rows store.Rows
		file, err := u.root.Open(rowsName(number))
		if err == nil {
			err = cmp.Or(readJSON(file, &rows), file.Close())
		}
		if !yield(&rows, err) {
			return
		}
	}
}

// settle checks that the loaded database has all its blobs. A memory sandbox that
// was saved for the backup is then as after a stop, and any other as after a crash.
func (u *unpacker) settle(view *store.View) (Summary, error) {
	contents, err := view.Contents(u.header.TakenAt)
	if err != nil {
		return Summary{}, damaged("%w", err)
	}
	slices.Sort(u.trailer.Lost)
	for blob, size := range contents.Blobs {
		info, err := u.root.Lstat(path.Join(workspacesDir, blob))
		if _, lost := slices.BinarySearch(u.trailer.Lost, blob); !lost && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() < size) {
			return Summary{}, damaged("it lacks a file of %s", path.Dir(blob))
		} else if !lost && err != nil {
			return Summary{}, err
		}
	}
	for id, last := range contents.Live {
		if savedVariables(last) {
			if err := view.MarkSaved(id, last.ID); err != nil {
				return Summary{}, err
			}
		}
	}
	return summarize(u.header, contents, u.trailer.Lost), nil
}

// flush puts all that was written to a folder's file system on the disk.
func flush(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return cmp.Or(unix.Syncfs(int(folder.Fd())), folder.Close())
}
