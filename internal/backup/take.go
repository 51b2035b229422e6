//go:build linux

package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Take writes a backup of a home and its attached database. After an error, what it wrote cannot be restored.
func Take(ctx context.Context, to io.Writer, h home.Home, db *store.Store) (Summary, error) {
	if err := checkKeys(ctx, h, db); err != nil {
		return Summary{}, err
	}
	// The hold comes first, so that no blob which the view names can be deleted.
	hold := workspace.HoldIn(h.Path(workspacesDir))
	release, unheld := claim(h, hold) // on a full disk it does without, as checkLost sees any harm
	defer release()

	w, head := newWriter(ctx, to), header{Format: format, TakenAt: time.Now().UTC()}
	var contents store.Contents
	err := db.View(ctx, func(view *store.View) (err error) {
		if contents, err = view.Contents(head.TakenAt); err != nil {
			return err
		}
		head.Schema = view.Version
		return w.addDatabase(head, view)
	})
	if err == nil {
		err = w.addKeys(h) // after the receipts, so that the keys of all are there
	}
	var lost []string
	if err == nil {
		lost, err = w.addWorkspaces(hold, contents.Blobs)
	}
	if err == nil {
		err = checkLost(ctx, db, head.TakenAt, lost, unheld)
	}
	if err == nil {
		release()
		err = w.addAnswers(h.Path(answersDir))
	}
	summary := summarize(head, contents, lost)
	if err == nil {
		summary.Environments, err = w.addEnvironments(h.Environments())
	}
	if err != nil {
		return Summary{}, err
	}
	return summary, w.finish(lost)
}

func rowsName(number int) string { return fmt.Sprintf("%s/%09d.json", databaseDir, number) }

func (w *writer) addDatabase(head header, view *store.View) error {
	if err := w.addJSON(headerName, head); err != nil {
		return err
	}
	number := 0
	return view.Dump(func(rows *store.Rows) error {
		number++
		return w.addJSON(rowsName(number), rows)
	})
}

// addWorkspaces returns the blobs that are missing or cut short.
func (w *writer) addWorkspaces(hold workspace.Hold, sizes map[string]int64) (lost []string, err error) {
	added := map[string]string{} // a snapshot has its sandbox's blobs under the same names
	for _, blob := range slices.Sorted(maps.Keys(sizes)) {
		name := path.Join(workspacesDir, blob)
		file, err := hold.Open(blob)
		var info fs.FileInfo
		if err == nil {
			info, err = file.Stat()
		}
		switch first := added[path.Base(blob)]; {
		case errors.Is(err, fs.ErrNotExist), err == nil && info.Size() < sizes[blob]:
			lost, err = append(lost, blob), nil
		case err != nil:
		case first != "":
			err = w.addHardLink(name, first)
		default:
			added[path.Base(blob)], err = name, w.addBlob(name, file)
		}
		if _ = file.Close(); err != nil {
			return nil, err
		}
	}
	return lost, nil
}

// checkLost tells blobs that the server has lost, which it still names, from ones that it deleted in spite of the hold.
func checkLost(ctx context.Context, db *store.Store, at time.Time, lost []string, unheld error) error {
	if len(lost) == 0 {
		return nil
	}
	return db.View(ctx, func(view *store.View) error {
		now, err := view.Contents(at)
		if err == nil && slices.ContainsFunc(lost, func(blob string) bool { _, named := now.Blobs[blob]; return !named }) {
			return fmt.Errorf("a file was deleted before it could be copied (%w): try again, or stop the server first",
				cmp.Or(unheld, errors.New("a server of an older release does that")))
		}
		return err
	})
}

// addAnswers passes over what goes meanwhile. An answer is only deleted once it has expired, or if it was never stored.
func (w *writer) addAnswers(dir string) error {
	names, err := fs.Glob(os.DirFS(dir), "*/*")
	for i := 0; err == nil && i < len(names); i++ {
		var file *os.File
		if file, err = os.Open(path.Join(dir, names[i])); err == nil {
			err = w.addBlob(path.Join(answersDir, names[i]), file)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	return err
}
