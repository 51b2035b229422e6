package engine

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// File describes a file, a folder or a link that a sandbox keeps.
//
// File operations work on the server's manifest, so they never wait for a
// guest. They see a call's files once it has ended, and a guest sees their
// changes from its next call on. Each change is an entry in the chain.
type File = workspace.Entry

var errBadLink = errors.New("a link leads nowhere that the sandbox keeps")

// resolve returns where a caller's path leads. The empty path is the workspace.
func resolve(files *workspace.Manifest, given string, followLast bool) (string, error) {
	path, err := workspace.Clean(cmp.Or(given, workspace.Root))
	if err != nil {
		return "", invalid("%.80q: %v", given, err)
	}
	if path, err = files.Resolve(path, followLast); err != nil {
		return "", conflict(errBadLink, "%.80q: %v", given, err)
	}
	return path, nil
}

func find(files *workspace.Manifest, given string, followLast bool) (File, error) {
	path, err := resolve(files, given, followLast)
	if errors.Is(err, errBadLink) {
		return File{}, notFound(ErrNoFile, "there is no file %v", err)
	}
	if err != nil {
		return File{}, err
	}
	file, ok := files.Get(path)
	if !ok {
		return file, notFound(ErrNoFile, "there is no file %.80q", given)
	}
	return file, nil
}

func findFolder(files *workspace.Manifest, given string) (File, error) {
	folder, err := find(files, given, true)
	if err == nil && folder.Kind != workspace.Folder {
		err = conflict(ErrNotFolder, "%.80q is not a folder", given)
	}
	return folder, err
}

// read is with, once the manifest has what was written in the background.
func (e *Engine) read(ctx context.Context, owner Owner, id string, f func(*sandbox) error) error {
	s, err := e.open(ctx, owner, id)
	if err != nil {
		return err
	}
	defer e.done(s)
	s.saveIfIdle(ctx)
	return s.locked(func() error { return f(s) })
}

// StatFile describes an entry, or with follow what a link leads to.
func (e *Engine) StatFile(ctx context.Context, owner Owner, id, path string, follow bool) (file File, err error) {
	err = e.read(ctx, owner, id, func(s *sandbox) (err error) {
		if file, err = find(s.files, path, follow); file.ModTime.IsZero() {
			file.ModTime = s.record.CreatedAt // a root that has never changed
		}
		return err
	})
	return file, err
}

// OpenFile returns a file's content as it is now, whatever happens to it later.
func (e *Engine) OpenFile(ctx context.Context, owner Owner, id, path string) (content io.ReadSeekCloser, file File, err error) {
	err = e.read(ctx, owner, id, func(s *sandbox) (err error) {
		if file, err = find(s.files, path, true); err != nil {
			return err
		}
		if file.Kind == workspace.Folder {
			return conflict(ErrIsFolder, "%.80q is a folder", path)
		}
		blob, err := s.blobs.Content(file)
		if err != nil {
			return damaged(file.Path, err)
		}
		content = blob
		return nil
	})
	return content, file, err
}

// FileQuery selects entries of a sandbox.
type FileQuery struct {
	Folder string // list what is inside this; empty for the workspace
	Depth  int    // 1 for its own entries only; 0 for any depth
	All    bool   // list folders and links as well as files
	Page
}

// Files lists a page of a folder, in the order of the paths' bytes.
func (e *Engine) Files(ctx context.Context, owner Owner, id string, query FileQuery) (page []File, next string, err error) {
	err = e.read(ctx, owner, id, func(s *sandbox) error {
		after, err := base64.RawURLEncoding.DecodeString(query.Cursor)
		if err != nil {
			return invalid("the cursor is not one that this list gave")
		}
		size, err := query.size()
		if err != nil {
			return err
		}
		folder, err := findFolder(s.files, query.Folder)
		if err != nil {
			return err
		}
		page = []File{}
		for file := range s.files.List(folder.Path, string(after)) {
			depth := 1 + strings.Count(workspace.Relative(file.Path, folder.Path), "/")
			if file.Kind != workspace.File && !query.All || query.Depth > 0 && depth > query.Depth {
				continue
			}
			if len(page) == size {
				next = base64.RawURLEncoding.EncodeToString([]byte(page[size-1].Path))
				break
			}
			page = append(page, file)
		}
		return nil
	})
	return page, next, err
}

// GetArchive writes what is in a folder now as a tar. It calls begin once it has found the folder.
func (e *Engine) GetArchive(ctx context.Context, owner Owner, id, path string, begin func() io.Writer) error {
	var (
		held    *sandbox
		folder  File
		entries []File
	)
	err := e.read(ctx, owner, id, func(s *sandbox) (err error) {
		if folder, err = findFolder(s.files, path); err == nil {
			held, entries = s, slices.Collect(s.files.List(folder.Path, ""))
			s.pins++
			e.hold(s)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer e.done(held)
	defer held.unpin()
	return explained(workspace.WriteArchive(begin(), folder.Path, entries, held.blobs))
}
