package workspace

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sealbox-dev/sealbox/internal/durable"
)

// Blobs is a folder of one sandbox's file contents, made on first use.
//
// A blob is written once, under a name that is never used again. So a
// blob that a commit has freed can be deleted at
// any later time, even by a replica that has since lost the sandbox.
type Blobs string

// Create begins a blob. Empty content needs none, and gets none.
func (b Blobs) Create() *Writer { return &Writer{blobs: b, hash: sha256.New()} }

// A Writer makes a blob, which outlives a crash only after Sync.
type Writer struct {
	blobs Blobs
	file  *os.File
	hash  hash.Hash
	name  string
	size  int64
}

func (w *Writer) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if w.name == "" {
		if err := w.create(); err != nil {
			return 0, err
		}
	}
	n, err := w.file.Write(p)
	w.hash.Write(p[:n])
	w.size += int64(n)
	return n, err
}

func (w *Writer) create() error {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	name := rand.Text()
	file, err := os.OpenFile(w.blobs.path(name), flags, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err = w.blobs.makeFolder(); err == nil {
			file, err = os.OpenFile(w.blobs.path(name), flags, 0o600)
		}
	}
	if err == nil {
		w.file, w.name = file, name
	}
	return err
}

// Close ends the blob. It may be called again.
func (w *Writer) Close() error {
	if w.file == nil {
		return nil
	}
	file := w.file
	w.file = nil
	return file.Close()
}

// Name is that of the blob, or empty while nothing has been written.
func (w *Writer) Name() string { return w.name }

// Describe makes an entry name what has been written.
func (w *Writer) Describe(file *Entry) {
	file.Size, file.SHA256, file.Blob = w.size, hex.EncodeToString(w.hash.Sum(nil)), w.name
}

// isShared reports whether a blob is a snapshot's, in a folder beside the sandbox's own.
func isShared(name string) bool { return strings.Contains(name, "/") }

func (b Blobs) path(name string) string {
	if isShared(name) {
		return filepath.Join(filepath.Dir(string(b)), name)
	}
	return filepath.Join(string(b), name)
}

// SharedName is what any sandbox calls a blob once this folder has been given it by Share.
func (b Blobs) SharedName(name string) string {
	return filepath.Base(string(b)) + "/" + path.Base(name)
}

// Share gives this folder some of another's blobs, durably. They are hard
// links, so each folder can go by itself, or copies where the disk has no links.
func (b Blobs) Share(from Blobs, names iter.Seq[string]) error {
	if err := b.makeFolder(); err != nil {
		return err
	}
	var copied []string
	for name := range names {
		own := path.Base(name)
		if os.Link(from.path(name), b.path(own)) == nil {
			continue
		}
		if err := copyFile(from.path(name), b.path(own)); err != nil {
			return err
		}
		copied = append(copied, own)
	}
	return cmp.Or(b.Sync(copied...), durable.SyncFolder(string(b)))
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return cmp.Or(err, file.Close())
}

// makingFolders counts the folders whose own entries may not be on the disk yet.
var makingFolders atomic.Int32

func (b Blobs) makeFolder() error {
	makingFolders.Add(1)
	defer makingFolders.Add(-1)
	return durable.MkdirAll(string(b), 0o700)
}

// Open reads a blob. It stays readable if it is removed meanwhile.
func (b Blobs) Open(name string) (*os.File, error) { return os.Open(b.path(name)) }

// Content reads a file's bytes, on the same terms.
func (b Blobs) Content(file Entry) (io.ReadSeekCloser, error) {
	name := b.path(file.Blob)
	if file.Size == 0 {
		name = os.DevNull
	}
	blob, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := blob.Stat()
	if err != nil || info.Size() < file.Offset+file.Size || !file.Packed && info.Size() != file.Size {
		return nil, errors.Join(cmp.Or(err, errors.New("its blob has another size")), blob.Close())
	}
	if !file.Packed {
		return blob, nil // as a file, so that the kernel can send it
	}
	return struct {
		io.ReadSeeker
		io.Closer
	}{io.NewSectionReader(blob, file.Offset, file.Size), blob}, nil
}

// manyToSync blobs take longer to flush one by one than their whole disk does.
const manyToSync = 512

// Sync makes blobs durable. Several at once share the journal's commits.
func (b Blobs) Sync(names ...string) error {
	if len(names) == 0 {
		return nil
	}
	if len(names) >= manyToSync {
		return syncAll(string(b))
	}
	var (
		next    atomic.Int64
		workers sync.WaitGroup
		errs    = make([]error, min(len(names), 16))
	)
	for w := range errs {
		workers.Go(func() {
			for i := next.Add(1); i <= int64(len(names)) && errs[w] == nil; i = next.Add(1) {
				errs[w] = syncFile(b.path(names[i-1]))
			}
		})
	}
	folder := durable.SyncFolder(string(b))
	if makingFolders.Load() > 0 { // perhaps this one, for another writer
		folder = cmp.Or(folder, durable.SyncFolder(filepath.Dir(string(b))))
	}
	workers.Wait()
	return errors.Join(append(errs, folder)...)
}

func syncFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Remove deletes blobs, other than a snapshot's. One that resists is garbage for a later collection.
func (b Blobs) Remove(names ...string) {
	for _, name := range names {
		if name != "" && !isShared(name) && !b.hold().take(b.path(name)) {
			_ = os.Remove(b.path(name))
		}
	}
}

// Names lists the blobs on disk, finished or not.
func (b Blobs) Names() ([]string, error) {
	folder, err := os.Open(string(b))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	names, err := folder.Readdirnames(0)
	return names, errors.Join(err, folder.Close())
}

// Destroy deletes every blob, and the folder.
func (b Blobs) Destroy() error {
	if b.hold().take(string(b)) {
		return nil
	}
	return os.RemoveAll(string(b))
}

// Unlinked returns a new file on the blobs' disk. It has no name, so it goes when it is closed.
func (b Blobs) Unlinked() (*os.File, error) {
	if err := b.makeFolder(); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(string(b), ".unlinked")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
