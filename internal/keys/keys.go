// Package keys keeps the signing keys, as PEM files in one folder.
//
// The file key-N.pem with the highest N is the active key. Any other *.pem is a
// retired one, and may hold just a public key. A folder with a single private
// key under another name, as a mounted secret may be, works too. The folder is
// written only to make the first key and to rotate.
package keys

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

// ErrNone is Load's error for a folder without keys.
var ErrNone = errors.New("there are no keys")

// A rotation is seen at once. Other changes to the folder are seen after this long.
const rereadAfter = 5 * time.Second

// A Ring is a folder's keys. It is safe for concurrent use, by processes too.
type Ring struct {
	dir string

	mu      sync.Mutex
	entries []entry // oldest first; never empty
	read    time.Time
}

// Open returns the keys in dir, making the folder and a key if there are none.
func Open(dir string) (*Ring, error) {
	ring, err := Load(dir)
	if !errors.Is(err, ErrNone) {
		return ring, err
	}
	// Of several first users one wins, and all use its key.
	if err := create(dir, 1); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("cannot make a signing key: %w", err)
	}
	return Load(dir)
}

// Load returns the keys in dir, and makes nothing.
func Load(dir string) (*Ring, error) {
	ring := &Ring{dir: dir}
	if _, err := ring.current(); err != nil {
		return nil, err
	}
	return ring, nil
}

func (r *Ring) current() ([]entry, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.entries) > 0 && time.Since(r.read) < rereadAfter {
		if _, err := os.Stat(fileName(r.dir, newest(r.entries).number+1)); err != nil {
			return r.entries, nil //nolint:nilerr // no newer key is there
		}
	}
	entries, err := readFolder(r.dir)
	if err != nil {
		return nil, err
	}
	r.entries, r.read = entries, time.Now()
	return entries, nil
}

func newest(entries []entry) entry { return entries[len(entries)-1] }

// Signer returns the active key. Call it for each receipt: it costs one stat,
// and sees a rotation by another process.
func (r *Ring) Signer() (*receipt.Signer, error) {
	entries, err := r.current()
	if err != nil {
		return nil, err
	}
	active := newest(entries)
	if active.signer == nil {
		return nil, fmt.Errorf("%s has no private key to sign with", active.path)
	}
	return active.signer, nil
}

// Sign signs a receipt with the active key.
func (r *Ring) Sign(rc *receipt.Receipt) (receipt.Envelope, error) {
	signer, err := r.Signer()
	if err != nil {
		return receipt.Envelope{}, err
	}
	return receipt.Sign(rc, signer)
}

// Trusted returns every public key, retired ones too.
func (r *Ring) Trusted() ([]receipt.Key, error) {
	entries, err := r.current()
	keys := make([]receipt.Key, len(entries))
	for i, e := range entries {
		keys[i] = e.key
	}
	return keys, err
}

// List describes the keys, from the active one to the oldest.
func (r *Ring) List() ([]client.KeyInfo, error) {
	entries, err := r.current()
	list := make([]client.KeyInfo, len(entries))
	for i, e := range entries {
		info := client.KeyInfo{ID: e.key.ID(), PEM: e.key.PEM(), Status: client.KeyActive, CreatedAt: e.created}
		if i+1 < len(entries) {
			info.Status, info.RetiredAt = client.KeyRetired, entries[i+1].created
		}
		list[len(entries)-1-i] = info
	}
	return list, err
}

// Rotate makes a new active key, and destroys the private half of the old one.
func (r *Ring) Rotate() error {
	for {
		entries, err := r.current()
		if err != nil {
			return err
		}
		old := newest(entries)
		err = create(r.dir, old.number+1)
		if errors.Is(err, fs.ErrExist) {
			if _, err = os.Stat(fileName(r.dir, old.number+1)); err == nil {
				continue // another process rotated first
			}
		}
		if err != nil {
			return fmt.Errorf("cannot make a signing key: %w", err)
		}
		return old.retire()
	}
}
