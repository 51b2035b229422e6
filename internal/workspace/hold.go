package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A Hold is a folder beside those of the sandboxes. While it exists, a blob that would be
// deleted is moved there, so that a backup can read all that its copy of the database names.
// It is on the shared disk, so every replica heeds it without being told.
type Hold string

// HoldLife is how long a claim on a hold lasts unless it is renewed, so that a killed backup's ends.
const HoldLife = time.Minute

const claimPrefix = ".claim-"

// HoldIn returns the hold of the folder that has all sandboxes' blobs.
func HoldIn(dir string) Hold { return Hold(filepath.Join(dir, ".held")) }

func (b Blobs) hold() Hold { return HoldIn(filepath.Dir(string(b))) }

// take moves a blob or a folder of them into the hold, and reports whether there was one.
func (h Hold) take(file string) bool {
	return syscall.Rename(file, filepath.Join(string(h), filepath.Base(file))) == nil
}

// Claim makes or renews a claim with a name that no other has. The hold's folder must exist.
func (h Hold) Claim(name string) error {
	return os.WriteFile(filepath.Join(string(h), claimPrefix+name), []byte(name), 0o600)
}

// Release ends a claim, and with the last one the hold.
func (h Hold) Release(name string) error {
	if err := os.Remove(filepath.Join(string(h), claimPrefix+name)); err != nil {
		return err
	}
	return h.Collect()
}

// Collect deletes a hold on which there is no claim, with all that it has taken.
func (h Hold) Collect() error {
	names, err := Blobs(h).Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		if strings.HasPrefix(name, claimPrefix) {
			if claim, err := os.Stat(filepath.Join(string(h), name)); err == nil && time.Since(claim.ModTime()) < HoldLife {
				return nil
			}
		}
	}
	// It is moved first, as blobs keep arriving for as long as it has its name.
	ended := string(h) + "-ended"
	if err := os.RemoveAll(ended); err != nil {
		return err
	}
	if names == nil { // there was no hold, and one may be about to begin
		return nil
	}
	if err := os.Rename(string(h), ended); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(ended)
}

// Open reads the blob FOLDER/NAME, wherever it is. A blob moves once, so this order cannot miss it.
func (h Hold) Open(blob string) (file *os.File, err error) {
	for _, place := range []string{path.Join("..", blob), path.Base(blob), blob} {
		if file, err = os.Open(filepath.Join(string(h), place)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return file, err
}
