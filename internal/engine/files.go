package engine

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// The methods here are those of sandbox.Sandbox, for a principal who may keep files.

func withFiles[T any](ctx context.Context, e *Engine, who Principal, id string, f func(*sandbox.Sandbox) (T, error)) (value T, err error) {
	s, state, err := e.open(ctx, who, id)
	if err != nil {
		return value, problem.Explain(err)
	}
	defer s.Done()
	if state == client.StateNone {
		return value, problem.Invalid("this token keeps nothing between calls, so its sandboxes have no files")
	}
	value, err = f(s)
	return value, problem.Wrap(err)
}

// StatFile describes an entry, or with follow what a link leads to.
func (e *Engine) StatFile(ctx context.Context, who Principal, id, path string, follow bool) (workspace.Entry, error) {
	return withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (workspace.Entry, error) { return s.Stat(ctx, path, follow) })
}

// CountIn returns how many names there are in a folder that was just listed or described.
func (e *Engine) CountIn(ctx context.Context, who Principal, id string, folder workspace.Entry) (int, error) {
	return withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (int, error) { return s.CountIn(folder), nil })
}

// OpenFile returns a file's content as it is now.
func (e *Engine) OpenFile(ctx context.Context, who Principal, id, path string) (content io.ReadSeekCloser, file workspace.Entry, err error) {
	file, err = withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (file workspace.Entry, err error) {
		content, file, err = s.OpenFile(ctx, path)
		return file, err
	})
	return content, file, err
}

// Files lists a page of a folder.
func (e *Engine) Files(ctx context.Context, who Principal, id string, query sandbox.FileQuery, page Page) (entries []workspace.Entry, next string, err error) {
	entries, err = withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) ([]workspace.Entry, error) {
		after, err := base64.RawURLEncoding.DecodeString(page.Cursor)
		if err != nil {
			return nil, errBadCursor
		}
		size, err := page.size()
		if err != nil {
			return nil, err
		}
		query.After, query.Limit = string(after), size+1
		found, err := s.Files(ctx, query)
		if len(found) > size {
			found, next = found[:size], base64.RawURLEncoding.EncodeToString([]byte(found[size-1].Path))
		}
		return found, cmp.Or(err, memory.Of(ctx).TakeNow(memory.Result, sandbox.SizeOfListing(found)))
	})
	return entries, next, err
}

// GetArchive writes a folder as a tar. It calls begin once it has found the folder.
func (e *Engine) GetArchive(ctx context.Context, who Principal, id, path string, begin func() io.Writer) error {
	_, err := withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (any, error) { return nil, s.GetArchive(ctx, path, begin) })
	return err
}

// WatchFiles begins to gather the changes in a folder. The caller closes the watcher.
func (e *Engine) WatchFiles(ctx context.Context, who Principal, id, path string, recursive bool) (*sandbox.FileWatcher, error) {
	return withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (*sandbox.FileWatcher, error) { return s.WatchFiles(ctx, path, recursive) })
}

// PutFile writes a file and makes its folders.
func (e *Engine) PutFile(ctx context.Context, who Principal, id string, upload sandbox.Upload) (workspace.Entry, error) {
	return withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (workspace.Entry, error) { return s.PutFile(ctx, upload) })
}

// PutArchive unpacks a tar into a folder.
func (e *Engine) PutArchive(ctx context.Context, who Principal, id string, upload sandbox.Upload) (client.ArchiveInfo, error) {
	return withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (client.ArchiveInfo, error) { return s.PutArchive(ctx, upload) })
}

// RemoveFile deletes an entry, with all that is below it.
func (e *Engine) RemoveFile(ctx context.Context, who Principal, id, path string) error {
	_, err := withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (any, error) { return nil, s.RemoveFile(ctx, path) })
	return err
}

// MakeFolder makes a folder and its parents.
func (e *Engine) MakeFolder(ctx context.Context, who Principal, id, path string) (workspace.Entry, error) {
	return withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (workspace.Entry, error) { return s.MakeFolder(ctx, path) })
}

// MoveFile renames an entry.
func (e *Engine) MoveFile(ctx context.Context, who Principal, id, from, to string) (workspace.Entry, error) {
	return withFiles(ctx, e, who, id, func(s *sandbox.Sandbox) (workspace.Entry, error) { return s.MoveFile(ctx, from, to) })
}
