//go:build linux

package envbuild

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

const (
	maxEntries = 2_000_000
	maxLinks   = 40 // followed in one path, as Linux has it

	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// An unpacker writes hostile tar archives into one folder. It resolves links
// as if that folder were the root, and os.Root backs it up. What it writes
// belongs to this user, is readable by all, and is never a device or setuid.
type unpacker struct {
	root      *os.Root
	maxBytes  int64
	whiteouts bool // the archives are an image's layers
	noLinks   bool

	bytes   int64
	entries int
	fresh   map[string]bool // what the current archive wrote, with its parents
	// Neighbours in an archive mostly share a folder, so the last one is kept.
	lastDir, lastResolved string
}

func (u *unpacker) unpack(ctx context.Context, archive io.Reader) error {
	u.fresh, u.lastDir = map[string]bool{}, ""
	source := &meter{ctx: ctx, source: archive, spend: u.spend}
	reader := tar.NewReader(source)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			// Checksums come at the very end.
			_, err = io.Copy(io.Discard, source)
			return err
		}
		if err != nil {
			return err
		}
		if u.entries++; u.entries > maxEntries {
			return fmt.Errorf("%w: it has more than %d files", ErrTooLarge, maxEntries)
		}
		if err := u.entry(header, reader); err != nil {
			return fmt.Errorf("%q: %w", header.Name, err)
		}
	}
}

func (u *unpacker) spend(bytes int64) error {
	if bytes > u.maxBytes-u.bytes {
		return fmt.Errorf("%w: it unpacks to more than %s", ErrTooLarge, size(u.maxBytes))
	}
	u.bytes += bytes
	return nil
}

var errClimbs = errors.New("the path climbs out of its folder")

func clean(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if name == ".." || strings.HasPrefix(name, "../") {
		return "", errClimbs
	}
	return name, nil
}

func (u *unpacker) entry(header *tar.Header, content io.Reader) error {
	name, err := clean(header.Name)
	if err != nil || name == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	dir, err := u.folder(path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	if u.whiteouts && strings.HasPrefix(base, whiteoutPrefix) {
		return u.whiteout(dir, base)
	}
	name = path.Join(dir, base)
	for parent := name; !u.fresh[parent]; parent = path.Dir(parent) {
		u.fresh[parent] = true
	}

	if old, err := u.root.Lstat(name); err == nil {
		if old.IsDir() && header.Typeflag == tar.TypeDir {
			return nil
		}
		if err := u.remove(name); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return u.mkdir(name)
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.file(name, header, content)
	case tar.TypeSymlink, tar.TypeLink:
		return u.link(name, header)
	}
	return nil // devices and FIFOs
}

func (u *unpacker) file(name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(0o644)
	if header.Mode&0o111 != 0 {
		mode = 0o755
	}
	// The holes of a sparse file are written but never read, so charge for the
	// whole file at once and not again as it is read.
	if err := u.spend(header.Size); err != nil {
		return err
	}
	spent := u.bytes
	u.bytes -= header.Size
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	u.bytes = spent
	if err := errors.Join(err, file.Chmod(mode), file.Close()); err != nil {
		return err
	}
	// Python trusts a .pyc file only while its source keeps its time.
	return u.root.Chtimes(name, header.ModTime, header.ModTime)
}

func (u *unpacker) link(name string, header *tar.Header) error {
	if u.noLinks {
		return errors.New("a link does not belong in this archive")
	}
	if header.Typeflag == tar.TypeSymlink {
		return u.root.Symlink(header.Linkname, name)
	}
	target, err := clean(header.Linkname)
	if err != nil {
		return err
	}
	dir, err := resolve(u.root, path.Dir(target))
	if err != nil {
		return err
	}
	return u.root.Link(path.Join(dir, path.Base(target)), name)
}

// folder returns where a folder really is, and makes it if need be.
func (u *unpacker) folder(dir string) (string, error) {
	if dir == u.lastDir {
		return u.lastResolved, nil
	}
	resolved := "."
	for part := range strings.SplitSeq(dir, "/") {
		next := path.Join(resolved, part)
		info, err := u.root.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			u.entries++
			err = u.mkdir(next)
		case err == nil && info.Mode()&fs.ModeSymlink != 0:
			if next, err = resolve(u.root, next); errors.Is(err, fs.ErrNotExist) {
				err = fmt.Errorf("%w, through a link to something that the archive does not hold", errClimbs)
			}
		}
		if err != nil {
			return "", err
		}
		resolved = next
	}
	u.lastDir, u.lastResolved = dir, resolved
	return resolved, nil
}

func (u *unpacker) mkdir(name string) error {
	if err := u.root.Mkdir(name, 0o755); err != nil {
		return err
	}
	return u.root.Chmod(name, 0o755) // whatever the umask
}

func (u *unpacker) remove(name string) error {
	u.lastDir = ""
	return u.root.RemoveAll(name)
}

// whiteout hides what earlier layers wrote, and never this layer's own files.
func (u *unpacker) whiteout(dir, marker string) error {
	if marker == opaqueWhiteout {
		return u.hideChildren(dir)
	}
	base := strings.TrimPrefix(marker, whiteoutPrefix)
	if base == "" || base == "." || base == ".." {
		return errClimbs
	}
	return u.hide(path.Join(dir, base))
}

func (u *unpacker) hide(name string) error {
	if !u.fresh[name] {
		return u.remove(name)
	}
	if info, err := u.root.Lstat(name); err == nil && info.IsDir() {
		return u.hideChildren(name)
	}
	return nil
}

func (u *unpacker) hideChildren(dir string) error {
	children, err := fs.ReadDir(u.root.FS(), dir)
	for _, child := range children {
		if err == nil {
			err = u.hide(path.Join(dir, child.Name()))
		}
	}
	return err
}

// resolve follows every link in a path as a process chrooted to root would,
// except that a step above the root is an error.
func resolve(root *os.Root, name string) (string, error) {
	resolved, rest := ".", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		if next == ".." {
			return "", errClimbs
		}
		info, err := root.Lstat(next)
		if err != nil {
			return "", err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		if links++; links > maxLinks {
			return "", errors.New("its links form a loop")
		}
		target, err := root.Readlink(next)
		if err != nil {
			return "", err
		}
		if path.IsAbs(target) {
			resolved = "."
		}
		rest = slices.Concat(strings.Split(target, "/"), rest)
	}
	return resolved, nil
}

// A meter is a reader that stops when its context or its budget ends.
type meter struct {
	ctx    context.Context
	source io.Reader
	spend  func(bytes int64) error
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.source.Read(p)
	if over := m.spend(int64(n)); over != nil {
		return 0, over
	}
	return n, err
}

func size(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
}
