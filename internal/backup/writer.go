//go:build linux

package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"os"
	"time"
)

// A writer makes the entries of an archive.
type writer struct {
	ctx      context.Context
	buffered *bufio.Writer
	packed   *gzip.Writer
	tar      *tar.Writer
	sum      hash.Hash
	now      time.Time
}

func newWriter(ctx context.Context, to io.Writer) *writer {
	w := &writer{ctx: ctx, buffered: bufio.NewWriterSize(to, 256<<10), sum: sha256.New(), now: time.Now().Truncate(time.Second)}
	w.packed, _ = gzip.NewWriterLevel(w.buffered, gzip.BestSpeed) // that is a valid level
	w.packed.Comment = mark
	w.tar = tar.NewWriter(w.packed)
	return w
}

// mark is in a backup's gzip header.
const mark = "sealbox backup"

// IsBackup reports whether a file begins as one does.
func IsBackup(file io.Reader) bool {
	packed, err := gzip.NewReader(file)
	return err == nil && packed.Comment == mark
}

func (w *writer) add(h *tar.Header, content io.Reader) error {
	if h.Format = tar.FormatPAX; h.ModTime.IsZero() {
		h.ModTime = w.now
	}
	digestEntry(w.sum, h)
	err := cmp.Or(context.Cause(w.ctx), w.tar.WriteHeader(h))
	if err == nil && h.Size > 0 {
		_, err = io.CopyN(io.MultiWriter(w.tar, w.sum), interruptible{w.ctx, content}, h.Size)
	}
	if err != nil {
		return fmt.Errorf("copying %s: %w", h.Name, err)
	}
	return nil
}

func (w *writer) addBytes(name string, content []byte) error {
	return w.add(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o600, Size: int64(len(content))}, bytes.NewReader(content))
}

func (w *writer) addJSON(name string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.addBytes(name, encoded)
}

// addBlob takes what a file has now, and closes it.
func (w *writer) addBlob(name string, file *os.File) error {
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return w.add(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o600, Size: info.Size()}, file)
}

func (w *writer) addHardLink(name, to string) error {
	return w.add(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: to}, nil)
}

// finish makes the archive whole.
func (w *writer) finish(lost []string) error {
	return cmp.Or(w.addJSON(trailerName, trailer{hex.EncodeToString(w.sum.Sum(nil)), lost}), w.tar.Close(), w.packed.Close(), w.buffered.Flush())
}

// An interruptible reader fails once its context has ended.
type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
