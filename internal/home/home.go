// Package home finds the folder in which sealbox keeps its data.
package home

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sealbox-dev/sealbox/internal/durable"
)

// A Home is the absolute path of the data folder.
type Home string

// Find returns $SEALBOX_HOME, or else the XDG data folder's sealbox. It makes nothing.
func Find() (Home, error) {
	dir := os.Getenv("SEALBOX_HOME")
	if dir == "" {
		data, err := dataFolder()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(data, "sealbox")
	}
	dir, err := filepath.Abs(dir)
	return Home(dir), err
}

func dataFolder() (string, error) {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	if dir := os.Getenv("LocalAppData"); runtime.GOOS == "windows" && dir != "" {
		return dir, nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("there is no home folder to keep data in: set SEALBOX_HOME")
	}
	return filepath.Join(user, ".local", "share"), nil
}

// Open is Find, and makes the folder on first use, for its owner alone.
func Open() (Home, error) {
	h, err := Find()
	if err != nil {
		return "", err
	}
	if err := durable.MkdirAll(string(h), 0o700); err != nil {
		return "", fmt.Errorf("cannot make the data folder (SEALBOX_HOME chooses another): %w", err)
	}
	return h, nil
}

// Path returns a path below the home. Whoever uses it makes it.
func (h Home) Path(names ...string) string {
	return filepath.Join(string(h), filepath.Join(names...))
}

// Keys is the folder of signing keys. $SEALBOX_KEYS moves it, say to a mounted secret.
func (h Home) Keys() string {
	if dir := os.Getenv("SEALBOX_KEYS"); dir != "" {
		return dir
	}
	return h.Path("keys")
}

// DatabaseKey is the file of the key that encrypts secrets in the database. It is in the
// home unless the folder of keys has one, as that folder may be a secret that cannot be written.
func (h Home) DatabaseKey() string {
	const name = "database.key"
	given := filepath.Join(h.Keys(), name)
	if _, err := os.Lstat(given); errors.Is(err, fs.ErrNotExist) {
		return h.Path("keys", name)
	}
	return given
}

// Cache is the folder of things that can be made again.
func (h Home) Cache() string { return h.Path("cache") }

// Environments is the folder of named environments.
func (h Home) Environments() string { return h.Path("environments") }
