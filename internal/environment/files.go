package environment

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/usertext"
)

const (
	maxLinks    = 40
	maxTextSize = 1 << 20
)

// Resolve follows the links in an absolute path as if root were "/", so that
// an image's links never lead out of it. It returns the path without links,
// still relative to root, and tells link, unless nil, of each that it passed.
func Resolve(root, name string, link func(name, target string)) (string, error) {
	resolved, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		if next == resolved {
			continue
		}
		info, err := os.Lstat(root + next)
		if err != nil {
			return "", err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		target, err := os.Readlink(root + next)
		if links++; err != nil || links > maxLinks {
			return "", &fs.PathError{Op: "follow links", Path: name, Err: fs.ErrInvalid}
		}
		if link != nil {
			link(next, target)
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved, nil
}

// files reads the host's files or an image's, and stamps what it reads. What
// cannot be read counts as absent.
type files struct {
	root   string
	stamps stamps
	links  map[string]string // those passed by follow
}

func newFiles(root string) *files {
	return &files{root: root, stamps: stamps{}, links: map[string]string{}}
}

// real returns a path without its links, or "" if nothing is there.
func (f *files) real(name string) string {
	resolved, _ := Resolve(f.root, name, nil)
	return resolved
}

// follow is real for a path that a guest will follow too.
func (f *files) follow(name string) string {
	resolved, _ := Resolve(f.root, name, func(name, target string) {
		f.stamps.take(f.root + name)
		f.links[name] = target
	})
	return resolved
}

// watch is real for a path whose change, or arrival, makes the environment stale.
func (f *files) watch(name string) string {
	resolved, err := Resolve(f.root, name, func(name, _ string) { f.stamps.take(f.root + name) })
	if err != nil {
		f.stamps.take(f.root + name)
		return ""
	}
	f.stamps.take(f.root + resolved)
	return resolved
}

func (f *files) isFolder(name string) bool {
	resolved := f.real(name)
	info, err := os.Lstat(f.root + resolved)
	return resolved != "" && err == nil && info.IsDir()
}

// list returns a folder's entries in order. It does not stamp the folder.
func (f *files) list(name string) []fs.DirEntry {
	if !f.isFolder(name) {
		return nil
	}
	entries, _ := os.ReadDir(f.root + f.real(name))
	return entries
}

// copy writes up to limit bytes of a regular file to w.
func (f *files) copy(w io.Writer, name string, limit int64) bool {
	resolved := f.watch(name)
	if info, err := os.Lstat(f.root + resolved); resolved == "" || err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(f.root + resolved)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(w, io.LimitReader(file, limit))
	return err == nil
}

// ReadText returns the start of a regular file below root, or "" if there is none.
func ReadText(root, name string) string { return newFiles(root).text(name) }

func (f *files) text(name string) string {
	var text bytes.Buffer
	f.copy(&text, name, maxTextSize)
	return string(usertext.Decode(text.Bytes()))
}

// sum returns a file's SHA-256, or "" if there is no such file.
func (f *files) sum(name string) string {
	hash := sha256.New()
	if !f.copy(hash, name, 1<<30) {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// Field returns the value on the first line that reads key, separator, value.
func Field(text, key, separator string) string {
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, separator); ok && strings.EqualFold(strings.TrimSpace(name), key) {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
