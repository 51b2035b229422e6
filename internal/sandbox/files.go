package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// This file reads a sandbox's files for a caller. It works on the server's
// manifest, so it never waits for a guest.

var errBadLink = errors.New("a link leads nowhere that the sandbox keeps")

// resolve returns where a caller's path leads. The empty path is the workspace.
func resolve(files *workspace.Manifest, given string, followLast bool) (string, error) {
	path, err := workspace.Clean(cmp.Or(given, workspace.Root))
	if err != nil {
		return "", problem.Invalid("%.80q: %v", given, err)
	}
	if path, err = files.Resolve(path, followLast); err != nil {
		return "", problem.Conflict(errBadLink, "%.80q: %v", given, err)
	}
	return path, nil
}

func find(files *workspace.Manifest, given string, followLast bool) (workspace.Entry, error) {
	path, err := resolve(files, given, followLast)
	if errors.Is(err, errBadLink) {
		return workspace.Entry{}, problem.NotFound(problem.ErrNoFile, "there is no file %v", err)
	}
	if err != nil {
		return workspace.Entry{}, err
	}
	file, ok := files.Get(path)
	if !ok {
		return file, problem.NotFound(problem.ErrNoFile, "there is no file %.80q", given)
	}
	return file, nil
}

func findFolder(files *workspace.Manifest, given string) (workspace.Entry, error) {
	folder, err := find(files, given, true)
	if err == nil && folder.Kind != workspace.Folder {
		err = problem.Conflict(nil, "%.80q is not a folder", given)
	}
	return folder, err
}

// read is locked, once the manifest has what was written in the background.
func (s *Sandbox) read(ctx context.Context, f func() error) error {
	s.exchange(ctx)
	return s.locked(f)
}

// Stat describes an entry, or with follow what a link leads to.
func (s *Sandbox) Stat(ctx context.Context, path string, follow bool) (entry workspace.Entry, err error) {
	err = s.read(ctx, func() (err error) {
		if entry, err = find(s.files, path, follow); entry.ModTime.IsZero() {
			entry.ModTime = s.created // a root that has never changed
		}
		return err
	})
	return entry, err
}

// CountIn returns how many names a folder had when the files were last read or changed.
func (s *Sandbox) CountIn(folder workspace.Entry) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.files.CountIn(folder.Path)
}

// OpenFile returns a file's content as it is now, whatever happens to it later.
func (s *Sandbox) OpenFile(ctx context.Context, path string) (content io.ReadSeekCloser, file workspace.Entry, err error) {
	err = s.read(ctx, func() (err error) {
		if file, err = find(s.files, path, true); err != nil {
			return err
		}
		if file.Kind == workspace.Folder {
			return problem.Conflict(nil, "%.80q is a folder", path)
		}
		if content, err = s.blobs.Content(file); err != nil {
			return damaged(file.Path, err)
		}
		return nil
	})
	return content, file, err
}

// FileQuery selects entries of a sandbox.
type FileQuery struct {
	Folder string // list what is inside this; empty for the workspace
	Depth  int    // 1 for its own entries only; 0 for any depth
	All    bool   // list folders and links as well as files
	After  string // a path
	Limit  int
}

// Files lists a folder, in the order of the paths' bytes.
func (s *Sandbox) Files(ctx context.Context, query FileQuery) (page []workspace.Entry, err error) {
	err = s.read(ctx, func() error {
		folder, err := findFolder(s.files, query.Folder)
		if err != nil {
			return err
		}
		for entry := range s.files.List(folder.Path, query.After) {
			depth := 1 + strings.Count(workspace.Relative(entry.Path, folder.Path), "/")
			if entry.Kind != workspace.File && !query.All || query.Depth > 0 && depth > query.Depth {
				continue
			}
			if page = append(page, entry); len(page) == query.Limit {
				break
			}
		}
		return nil
	})
	return page, err
}

// GetArchive writes what is in a folder now as a tar. It calls begin once it has found the folder.
func (s *Sandbox) GetArchive(ctx context.Context, path string, begin func() io.Writer) error {
	var folder workspace.Entry
	var entries []workspace.Entry
	err := s.read(ctx, func() (err error) {
		if folder, err = findFolder(s.files, path); err != nil {
			return err
		}
		for entry := range s.files.List(folder.Path, "") {
			if err := memory.Of(ctx).TakeNow(memory.Result, EntryBytes); err != nil {
				return err
			}
			entries = append(entries, entry)
		}
		s.pins++
		return nil
	})
	if err != nil {
		return err
	}
	defer s.unpin()
	return workspace.WriteArchive(begin(), folder.Path, entries, s.blobs)
}
