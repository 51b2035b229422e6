//go:build linux

package envbuild

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/durable"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

const (
	buildPrefix   = ".build-"
	removedPrefix = ".removed-"
	versionPrefix = "v-"
)

// A build is the hidden folder in which an environment is made.
type build struct {
	dir, id, path string
	held          *os.File
}

func beginBuild(dir string) (*build, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	all, err := lock(dir, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer all.Close()
	sweep(dir)

	b := &build{dir: dir, id: newID()}
	b.path = filepath.Join(dir, buildPrefix+b.id)
	if err = errors.Join(os.MkdirAll(b.version(), 0o755), os.Mkdir(b.scratch(), 0o700)); err == nil {
		b.held, err = lock(b.path, unix.LOCK_EX)
	}
	if err != nil {
		_ = os.RemoveAll(b.path)
		return nil, err
	}
	return b, nil
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

func (b *build) version() string { return filepath.Join(b.path, versionPrefix+b.id) }
func (b *build) scratch() string { return filepath.Join(b.path, "scratch") }

func (b *build) end() {
	_ = os.RemoveAll(b.path) // or the next sweep does
	_ = b.held.Close()
}

// publish takes effect in one step: the replacing of the record.
func (b *build) publish(name string, record environment.Record) error {
	// After a power cut, a record must not name files that were never written.
	if written, _ := os.ReadDir(b.version()); len(written) > 0 {
		if err := unix.Syncfs(int(b.held.Fd())); err != nil {
			return fmt.Errorf("writing the environment to disk: %w", err)
		}
	}
	all, err := lock(b.dir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer all.Close()

	folder := filepath.Join(b.dir, name)
	if err := durable.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	// The version being replaced is spared, as a server may be about to start
	// a box on it.
	dropOldVersions(folder)
	version := filepath.Join(folder, filepath.Base(b.version()))
	if err = os.Rename(b.version(), version); err == nil {
		err = environment.WriteRecord(folder, record)
	}
	if err != nil {
		_ = os.RemoveAll(version)
		sweep(b.dir)
		return err
	}
	return durable.SyncFolder(folder)
}

// Remove deletes an environment. It leaves alone a Python that it only named.
// Files that a box is running on are spared until a later sweep.
func Remove(dir, name string) (spared bool, err error) {
	folder := filepath.Join(dir, name)
	notFound := fmt.Errorf("%w as %.80q", environment.ErrNotFound, name)
	if environment.CheckName(name) != nil || !exists(dir) {
		return false, notFound
	}
	all, err := lock(dir, unix.LOCK_EX)
	if err != nil {
		return false, err
	}
	defer all.Close()
	sweep(dir)
	if err := os.Remove(filepath.Join(folder, environment.RecordFile)); errors.Is(err, fs.ErrNotExist) {
		return false, notFound
	} else if err != nil {
		return false, err
	}
	// Mounts follow the move, and no new box can start on the old path.
	removed := filepath.Join(dir, removedPrefix+newID())
	if err := os.Rename(folder, removed); err != nil {
		return false, err
	}
	if slices.ContainsFunc(versions(removed), mounted) {
		return true, nil
	}
	return false, os.RemoveAll(removed)
}

// sweep clears away what a killed command left, or a box no longer needs. The
// caller has locked dir.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		folder := filepath.Join(dir, entry.Name())
		if strings.HasPrefix(entry.Name(), buildPrefix) {
			if abandoned, err := lock(folder, unix.LOCK_EX|unix.LOCK_NB); err == nil {
				_ = os.RemoveAll(folder)
				_ = abandoned.Close()
			}
		} else if slices.ContainsFunc(versions(folder), mounted) {
			continue
		} else if strings.HasPrefix(entry.Name(), removedPrefix) {
			_ = os.RemoveAll(folder)
		} else if _, err := os.Stat(filepath.Join(folder, environment.RecordFile)); entry.IsDir() && errors.Is(err, fs.ErrNotExist) {
			for _, version := range versions(folder) {
				_ = os.RemoveAll(filepath.Join(folder, version))
			}
			_ = os.Remove(folder)
		}
	}
}

func versions(folder string) []string {
	found, _ := fs.Glob(os.DirFS(folder), versionPrefix+"*")
	return found
}

// dropOldVersions removes those that neither the record nor a box uses.
func dropOldVersions(folder string) {
	record, _ := environment.ReadRecord(folder)
	for _, version := range versions(folder) {
		isIn := func(name string) bool { return strings.HasPrefix(name, version) }
		if !slices.ContainsFunc([]string{record.Python, record.Root, record.NodeModules}, isIn) && !mounted(version) {
			_ = os.RemoveAll(filepath.Join(folder, version))
		}
	}
}

// mounted reports whether any process has a mount from a folder with this name.
func mounted(version string) bool {
	tables, _ := filepath.Glob("/proc/[0-9]*/mountinfo")
	for _, table := range tables {
		if mounts, _ := os.ReadFile(table); bytes.Contains(mounts, []byte("/"+version+"/")) {
			return true
		}
	}
	return false
}

// lock holds a folder until the file is closed or the process ends.
func lock(folder string, how int) (*os.File, error) {
	file, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", folder, err), file.Close())
	}
	return file, nil
}
