//go:build linux

package backup

import (
	"archive/tar"
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// An archive is hostile input. It is unpacked into a new folder, which it cannot leave, and must have just the entries that Take writes.

// ErrDamaged is wrapped by the error for an archive that is cut short, altered or not sealbox's.
var ErrDamaged = errors.New("the file is not a whole sealbox backup")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrDamaged, fmt.Errorf(format, args...))
}

// privateFile matches all entries but those of environments.
var privateFile = regexp.MustCompile(`^(database/\d{9}\.json|keys/(database\.key|[^/]+\.pem)|data/(workspaces|answers)/[0-9a-f]+/[0-9A-Za-z]+)$`)

// mostJSON bounds what is read into memory at once. One row can list 250,000 files.
const mostJSON = 512 << 20

type unpacker struct {
	root    *os.Root
	folders map[string]bool // that were made
	modes   []*tar.Header   // of folders, to set once they are filled
	rows    int             // entries of the database
	header  header
	trailer trailer
}

// source marks the errors of reading, to tell them from those of the disk that is written.
type source struct{ io.Reader }

func (s source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = unreadable(err)
	}
	return n, err
}

func unreadable(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("it is cut short")
	}
	return damaged("%w", err)
}

func unpack(ctx context.Context, from io.Reader, root *os.Root) (*unpacker, error) {
	packed, err := gzip.NewReader(bufio.NewReaderSize(interruptible{ctx, from}, 256<<10))
	if err != nil {
		return nil, unreadable(err)
	}
	u := &unpacker{root: root, folders: map[string]bool{".": true}}
	archive, sum := tar.NewReader(packed), sha256.New()
	for first := true; ; first = false {
		h, err := archive.Next()
		if err != nil {
			return nil, unreadable(err)
		}
		if h.Name == trailerName && !first {
			break
		}
		digestEntry(sum, h)
		content := source{io.TeeReader(archive, sum)}
		if first {
			err = u.readHeader(h, content)
		} else {
			err = u.extract(h, content)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := readJSON(source{archive}, &u.trailer); err != nil {
		return nil, err
	}
	// Reading on to its end has gzip check its own sum, which covers the trailer.
	const padding = 1 << 20
	if rest, err := io.ReadAll(io.LimitReader(source{packed}, padding)); err != nil {
		return nil, err
	} else if len(rest) == padding || strings.Trim(string(rest), "\x00") != "" {
		return nil, damaged("it goes on after its end")
	}
	if u.trailer.SHA256 != hex.EncodeToString(sum.Sum(nil)) {
		return nil, damaged("its content does not have the digest that it ends with")
	}
	return u, nil
}

func readJSON(from io.Reader, into any) error {
	text, err := io.ReadAll(io.LimitReader(from, mostJSON))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return damaged("%w", err)
	}
	return nil
}

func (u *unpacker) readHeader(h *tar.Header, content io.Reader) error {
	if h.Name != headerName {
		return damaged("it does not begin with %s", headerName)
	}
	if err := readJSON(content, &u.header); err != nil {
		return err
	}
	if u.header.Format != format {
		return fmt.Errorf("the backup has the format %d, and this release reads %d: restore it with the release that took it", u.header.Format, format)
	}
	return nil
}

func (u *unpacker) extract(h *tar.Header, content io.Reader) (err error) {
	parts, parent := strings.Split(h.Name, "/"), path.Dir(h.Name)
	private, inEnvironment := privateFile.MatchString(h.Name), parts[0] == environmentsDir && len(parts) > 1
	switch {
	case !private && !inEnvironment, path.Clean(h.Name) != h.Name, len(h.Name) > 4096:
		return damaged("it has an entry named %.200q", h.Name)
	case private:
		h.Mode, err = 0o600, u.makeParents(parent, 0o700)
	case len(parts) == 2:
		err = u.makeParents(parent, 0o755)
	case !u.folders[parent]:
		return damaged("%.200q is not in a folder of its own", h.Name)
	}
	if err != nil {
		return err
	}
	if parts[0] == databaseDir {
		u.rows++
	}
	switch {
	case h.Typeflag == tar.TypeReg:
		err = u.writeFile(h, content)
	case h.Typeflag == tar.TypeLink && u.mayLink(h.Linkname, parts):
		err = u.root.Link(h.Linkname, h.Name)
	case h.Typeflag == tar.TypeDir && inEnvironment:
		u.folders[h.Name], u.modes, err = true, append(u.modes, h), u.root.Mkdir(h.Name, 0o700)
	case h.Typeflag == tar.TypeSymlink && inEnvironment && len(parts) > 2:
		err = u.root.Symlink(h.Linkname, h.Name)
	default:
		return damaged("%.200q is a link or another kind of entry that cannot be there", h.Name)
	}
	if errors.Is(err, fs.ErrExist) {
		return damaged("it has %.200q twice", h.Name)
	}
	return err
}

func (u *unpacker) makeParents(dir string, mode fs.FileMode) error {
	if u.folders[dir] {
		return nil
	}
	u.folders[dir] = true
	return u.root.MkdirAll(dir, mode)
}

// mayLink allows a second name for a file of the same environment, or for a blob among the blobs. So no guest can be given a key.
func (u *unpacker) mayLink(target string, name []string) bool {
	info, err := u.root.Lstat(target)
	return err == nil && info.Mode().IsRegular() && path.Clean(target) == target && u.folders[path.Dir(target)] && strings.HasPrefix(target, name[0]+"/"+name[1]+"/")
}

func (u *unpacker) writeFile(h *tar.Header, content io.Reader) error {
	file, err := u.root.OpenFile(h.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Chmod(fs.FileMode(h.Mode).Perm()), file.Close(), u.root.Chtimes(h.Name, h.ModTime, h.ModTime))
}

// setModes gives the folders of environments theirs. Their owner can always enter and empty them.
func (u *unpacker) setModes() error {
	for _, h := range slices.Backward(u.modes) {
		mode := h.FileInfo().Mode()&(fs.ModePerm|fs.ModeSticky) | 0o700
		if err := cmp.Or(u.root.Chmod(h.Name, mode), u.root.Chtimes(h.Name, h.ModTime, h.ModTime)); err != nil {
			return err
		}
	}
	return nil
}
