//go:build linux

package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/durable"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/store"
)

const databaseKey = "database.key"

// checkKeys refuses to take a backup that no server could start on.
func checkKeys(ctx context.Context, h home.Home, db *store.Store) error {
	if _, err := keys.Load(h.Keys()); err != nil {
		return fmt.Errorf("%w: set SEALBOX_HOME and any SEALBOX_KEYS as the server has them", err)
	}
	key, err := keys.ReadDatabaseKey(h.DatabaseKey())
	if err != nil {
		return err
	}
	// Any other error is that of an older schema, which encrypted nothing, or comes again.
	if err := db.UseKey(ctx, key); errors.Is(err, store.ErrKey) {
		return fmt.Errorf("%w than %s: set SEALBOX_HOME and any SEALBOX_KEYS as the server has them", err, h.DatabaseKey())
	}
	return nil
}

// readKeys returns the files of a folder of keys, by name.
func readKeys(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		if name := entry.Name(); err == nil && (name == databaseKey || strings.HasSuffix(name, ".pem") && name[0] != '.') {
			files[name], err = os.ReadFile(filepath.Join(dir, name))
		}
	}
	return files, err
}

func (w *writer) addKeys(h home.Home) error {
	var files map[string][]byte
	// A rotation changes two files, so the folder is read until it is the same twice.
	for {
		again, err := readKeys(h.Keys())
		if err != nil {
			return err
		}
		if files != nil && maps.EqualFunc(files, again, bytes.Equal) {
			break
		}
		files = again
	}
	if key, err := os.ReadFile(h.DatabaseKey()); err == nil {
		files[databaseKey] = key
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := w.addBytes(path.Join(keysDir, name), files[name]); err != nil {
			return err
		}
	}
	return nil
}

// placeKeys moves the staged keys that belong in a folder outside the home. That may be a mounted secret, so if
// it has keys it is not written, and must have the backup's. It returns the files that it made, also with an error.
func placeKeys(staged, dir string) (made []string, err error) {
	ours, err := readKeys(staged)
	if err != nil {
		return nil, err
	}
	theirs, err := readKeys(dir)
	if err == nil && len(theirs) == 0 {
		err = durable.MkdirAll(dir, 0o700)
	}
	for name, content := range ours {
		switch there, found := theirs[name]; {
		case err != nil:
			return made, err
		case len(theirs) == 0:
			made = append(made, filepath.Join(dir, name))
			err = os.WriteFile(made[len(made)-1], content, 0o600)
		case !found && name == databaseKey:
			continue // it stays in the home
		case !bytes.Equal(there, content):
			err = fmt.Errorf("SEALBOX_KEYS names %s, which has keys, but not the backup's %s: name an empty folder, or unset it", dir, name)
		}
		if err == nil {
			err = os.Remove(filepath.Join(staged, name))
		}
	}
	if err == nil && len(made) > 0 {
		err = flush(dir)
	}
	return made, err
}
