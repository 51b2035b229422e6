package client

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// ErrUnsafeArchive is wrapped by the error for an entry that DownloadDir refuses.
var ErrUnsafeArchive = errors.New("the archive is not safe to unpack")

// DownloadDir merges what a folder of a sandbox holds, or the workspace if that
// is empty, into a local folder. It keeps links, modes and times, but no setuid
// or setgid bit. It makes links that lead anywhere, and follows none.
func (c *Client) DownloadDir(ctx context.Context, sandbox, local, folder string) error {
	archive, err := c.GetArchive(ctx, sandbox, folder)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := os.MkdirAll(local, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(local)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{root: root, folders: map[string]*tar.Header{".": nil}, files: map[string]bool{}}
	return errors.Join(u.unpack(tar.NewReader(endless{bufio.NewReader(archive)})), u.finishFolders())
}

// endless makes an error of the end of a stream, which a whole tar marks before it comes.
type endless struct{ io.Reader }

func (e endless) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// An unpacker never removes a folder, so one that it has checked stays a folder.
type unpacker struct {
	root    *os.Root
	folders map[string]*tar.Header // those checked, each with its entry if it has one
	files   map[string]bool        // those written, which alone a hard link may name
}

func (u *unpacker) unpack(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the archive: %w", err)
		}
		if err := u.add(header, archive); err != nil {
			return fmt.Errorf("unpacking %q: %w", header.Name, err)
		}
	}
}

func localName(name string) (string, error) {
	if !filepath.IsLocal(name) || slices.Contains(strings.Split(filepath.ToSlash(name), "/"), "..") {
		return "", fmt.Errorf("%w: %q leaves the folder", ErrUnsafeArchive, name)
	}
	return filepath.Clean(name), nil
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	name, err := localName(header.Name)
	if err != nil || name == "." {
		return err
	}
	if err := u.enter(filepath.Dir(name)); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir {
		return u.addFolder(name, header)
	}
	if info, err := u.root.Lstat(name); err == nil && info.IsDir() {
		return errors.New("a folder is in its way")
	}
	// A rename replaces the name alone, and never writes to what that was linked to.
	staged := filepath.Join(filepath.Dir(name), ".sealbox-"+rand.Text())
	defer func() { _ = u.root.Remove(staged) }()
	switch header.Typeflag {
	case tar.TypeReg:
		err = u.write(staged, header, content)
	case tar.TypeSymlink:
		err = u.root.Symlink(header.Linkname, staged)
	case tar.TypeLink:
		err = u.hardLink(header.Linkname, staged)
	default:
		err = fmt.Errorf("%w: it is no file, folder or link", ErrUnsafeArchive)
	}
	if err != nil {
		return err
	}
	u.files[name] = header.Typeflag != tar.TypeSymlink
	return u.root.Rename(staged, name)
}

// enter makes sure that a folder, and each above it, is one and no link.
func (u *unpacker) enter(folder string) error {
	if _, checked := u.folders[folder]; checked {
		return nil
	}
	if err := u.enter(filepath.Dir(folder)); err != nil {
		return err
	}
	info, err := u.root.Lstat(folder)
	if errors.Is(err, fs.ErrNotExist) {
		err = u.root.Mkdir(folder, 0o777)
	} else if err == nil && !info.IsDir() {
		err = fmt.Errorf("%w: %q is not a folder", ErrUnsafeArchive, folder)
	}
	if err == nil {
		u.folders[folder] = nil
	}
	return err
}

func (u *unpacker) addFolder(name string, header *tar.Header) error {
	if info, err := u.root.Lstat(name); err == nil && !info.IsDir() {
		if err := u.root.Remove(name); err != nil {
			return err
		}
	}
	if err := u.enter(name); err != nil {
		return err
	}
	u.folders[name] = header
	return u.root.Chmod(name, 0o700) // its own mode may not let it be filled
}

func (u *unpacker) write(name string, header *tar.Header, content io.Reader) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return u.restore(name, header)
}

func (u *unpacker) hardLink(target, name string) error {
	source, err := localName(target)
	if err != nil {
		return err
	}
	// Where case is ignored, a link may since have taken the file's place.
	if info, err := u.root.Lstat(source); !u.files[source] || err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%w: %q is not a file of this archive", ErrUnsafeArchive, target)
	}
	return u.root.Link(source, name)
}

func (u *unpacker) restore(name string, header *tar.Header) error {
	return errors.Join(u.root.Chtimes(name, time.Time{}, header.ModTime), u.root.Chmod(name, fs.FileMode(header.Mode).Perm()))
}

// finishFolders comes last, as filling a folder changes its time. It does each before its parent.
func (u *unpacker) finishFolders() error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.folders))) {
		if header := u.folders[name]; header != nil {
			if err := u.restore(name, header); err != nil {
				return err
			}
		}
	}
	return nil
}
