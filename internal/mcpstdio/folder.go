package mcpstdio

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
)

// Bounds on what a folder shares, so that naming a large one by mistake stays cheap.
const (
	maxSharedFiles = 5_000
	maxSharedBytes = 512 << 20
)

var errCache = errors.New("it is a cache")

// folder is the user's folder. The code that writes to it is assumed hostile:
// it gets neither hidden files, which hold secrets and what other programs run
// unasked, nor links, and it deletes nothing.
type folder struct {
	root    *os.Root
	leftOut int // by the last scan
}

// version tells a file's contents from its earlier ones. The zero value means no file.
type version struct {
	exists         bool
	size, modified int64
}

func versionOf(info fs.FileInfo) version {
	return version{true, info.Size(), info.ModTime().UnixNano()}
}

func isPrivate(element string) bool {
	return strings.HasPrefix(element, ".") || slices.Contains([]string{"node_modules", "venv", "__pycache__"}, strings.ToLower(element))
}

func (f *folder) isFile(name string) bool {
	info, err := f.root.Lstat(name)
	return err == nil && info.Mode().IsRegular()
}

// scan lists the files to share, and says so when the number left out changes.
func (f *folder) scan(notef func(string, ...any)) map[string]version {
	found, room, leftOut, example := map[string]version{}, int64(maxSharedBytes), 0, ""
	_ = fs.WalkDir(f.root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "." {
			return err
		}
		if isPrivate(entry.Name()) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		if entry.IsDir() && err == nil {
			return nil
		}
		info, statErr := entry.Info()
		if err != nil || statErr != nil || !info.Mode().IsRegular() || info.Size() > room || len(found) == maxSharedFiles {
			leftOut, example = leftOut+1, name
			if len(found) == maxSharedFiles {
				return fs.SkipAll
			}
			return nil
		}
		room -= info.Size()
		found[name] = versionOf(info)
		return nil
	})
	if leftOut > 0 && leftOut != f.leftOut {
		notef("Some of the user's folder was not copied in, such as %s. Only readable regular files are, up to %d and %d MiB.",
			example, maxSharedFiles, maxSharedBytes>>20)
	}
	f.leftOut = leftOut
	return found
}

// check says why name cannot be written, given the version that it may replace.
func (f *folder) check(name string, replaces version) (fs.FileMode, error) {
	elements := strings.Split(name, "/")
	switch {
	case slices.Contains(elements, "__pycache__"):
		return 0, errCache
	case strings.ContainsAny(name, `\`):
		return 0, errors.New("its name has a backslash")
	case slices.ContainsFunc(elements, isPrivate):
		return 0, errors.New("hidden files and installed packages are not shared")
	}
	for i := 1; i < len(elements); i++ {
		parent := path.Join(elements[:i]...)
		if info, err := f.root.Lstat(parent); err == nil && !info.IsDir() {
			return 0, fmt.Errorf("%s is not a plain folder there", parent)
		}
	}
	info, err := f.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return 0o644, nil
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular() || versionOf(info) != replaces:
		return 0, errors.New("it would replace something there that the code has not seen")
	case info.Mode().Perm()&0o200 == 0:
		return 0, errors.New("it is read-only there")
	}
	return info.Mode().Perm(), nil
}

// save writes a file whole or not at all, if it has the digest that the receipt does.
func (f *folder) save(file client.OutputFile, replaces version, open func() (io.ReadCloser, error)) (version, error) {
	mode, err := f.check(file.Path, replaces)
	if err != nil {
		return version{}, err
	}
	content, err := open()
	if err != nil {
		return version{}, err
	}
	defer content.Close()
	if err := f.root.MkdirAll(path.Dir(file.Path), 0o755); err != nil {
		return version{}, err
	}
	draft := path.Join(path.Dir(file.Path), ".sealbox-"+rand.Text())
	out, err := f.root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return version{}, err
	}
	defer func() { _ = f.root.Remove(draft) }()
	digest := sha256.New()
	_, err = io.Copy(io.MultiWriter(out, digest), io.LimitReader(content, file.Size+1))
	if err := errors.Join(err, out.Close()); err != nil {
		return version{}, err
	}
	if hex.EncodeToString(digest.Sum(nil)) != file.SHA256 {
		return version{}, errors.New("its bytes are not those that were listed, as when it is still being written")
	}
	info, err := f.root.Lstat(draft)
	if err != nil {
		return version{}, err
	}
	return versionOf(info), f.root.Rename(draft, file.Path)
}
