package engine

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// File describes a file or folder in a kept workspace.
//
// File operations work on the server's manifest, so they never wait for a
// guest. They see a call's files once it has ended, and a guest sees their
// changes from its next call on. Each change is an entry in the chain.
type File = workspace.Entry

func cleanPath(path string) (string, error) {
	clean, err := workspace.Clean(path)
	if err != nil {
		return "", invalid("%.80q: %v", path, err)
	}
	return clean, nil
}

// find returns what is at a path. "" and "." are the workspace itself.
func (s *sandbox) find(path string) (File, error) {
	if path == "" || path == "." {
		return File{Folder: true, ModTime: s.record.CreatedAt}, nil
	}
	path, err := cleanPath(path)
	if err != nil {
		return File{}, err
	}
	file, ok := s.files.Get(path)
	if !ok {
		return file, notFound(ErrNoFile, "there is no file %.80q", path)
	}
	return file, nil
}

// StatFile describes a file or folder. The empty path is the workspace itself.
func (e *Engine) StatFile(ctx context.Context, owner Owner, id, path string) (file File, err error) {
	err = e.with(ctx, owner, id, func(s *sandbox) (err error) {
		file, err = s.find(path)
		return err
	})
	return file, err
}

// OpenFile returns a file's content as it is now, whatever happens to it later.
func (e *Engine) OpenFile(ctx context.Context, owner Owner, id, path string) (content io.ReadSeekCloser, file File, err error) {
	err = e.with(ctx, owner, id, func(s *sandbox) (err error) {
		if file, err = s.find(path); err != nil {
			return err
		}
		if file.Folder {
			return conflict(ErrIsFolder, "%.80q is a folder", path)
		}
		blob, err := s.blobs.Open(file.Blob)
		if err != nil {
			return damaged(file.Path, err)
		}
		content = blob
		return nil
	})
	return content, file, err
}

// FileQuery selects entries of a workspace.
type FileQuery struct {
	Folder  string // list what is inside this; empty for the whole workspace
	Depth   int    // 1 for its own entries only; 0 for any depth
	Folders bool   // list folders as well as files
	Page
}

// Files lists a page of a workspace, in the order of the paths' bytes.
func (e *Engine) Files(ctx context.Context, owner Owner, id string, query FileQuery) (page []File, next string, err error) {
	err = e.with(ctx, owner, id, func(s *sandbox) error {
		after, err := base64.RawURLEncoding.DecodeString(query.Cursor)
		if err != nil {
			return invalid("the cursor is not one that this list gave")
		}
		size, err := query.size()
		if err != nil {
			return err
		}
		folder, err := s.find(query.Folder)
		if err != nil {
			return err
		}
		if !folder.Folder {
			return conflict(ErrNotFolder, "%.80q is not a folder", folder.Path)
		}
		page = []File{}
		for file := range s.files.List(folder.Path, string(after)) {
			inside := strings.TrimPrefix(file.Path[len(folder.Path):], "/")
			if file.Folder && !query.Folders || query.Depth > 0 && strings.Count(inside, "/") >= query.Depth {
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

// Upload is a file to put into a workspace.
type Upload struct {
	Path       string
	Content    io.Reader
	Size       int64 // if it is known, so that too much is refused unread; else 0 or less
	Executable bool
}

// PutFile writes a file and makes its folders. It is on disk when PutFile
// returns, and until then the old one is. An error of reading Content comes
// back wrapped, as invalid_request.
func (e *Engine) PutFile(ctx context.Context, owner Owner, id string, upload Upload) (File, error) {
	s, err := e.open(ctx, owner, id)
	if err != nil {
		return File{}, err
	}
	defer e.done(s)
	s.uploads.Add(1)
	defer s.uploads.Add(-1)
	if e.isDraining() {
		return File{}, explain(ErrDraining)
	}
	path, err := cleanPath(upload.Path)
	if err != nil {
		return File{}, err
	}
	var room int64
	if err := s.locked(func() error { room = s.roomFor(path); return checkFileFits(s.files, path) }); err != nil {
		return File{}, err
	}
	if upload.Size > room {
		return File{}, workspaceFull(s.settings.Limits.WorkspaceMiB)
	}

	n := newEntry(receipt.KindFileChange, s.requested())
	blob := s.blobs.Create()
	file, err := s.receive(ctx, n, blob, path, upload.Content, room)
	if err != nil {
		blob.Discard()
		return File{}, explain(err)
	}
	file.Executable, file.ModTime = upload.Executable, storedNow()
	return file, s.change(ctx, n, []string{file.Blob}, func(edit *workspace.Edit) error {
		if err := checkFileFits(s.files, path); err != nil {
			return err
		}
		edit.Put(file)
		return cmp.Or(checkEntries(s.files), checkFootprint(s.files, s.settings.Limits.WorkspaceMiB))
	})
}

// receive stores an upload, and has the policy judge the stored bytes.
func (s *sandbox) receive(ctx context.Context, n *entry, blob *workspace.Writer, path string, content io.Reader, room int64) (File, error) {
	size, err := io.Copy(blob, io.LimitReader(uploadReader{content}, room+1))
	if err = cmp.Or(err, blob.Close()); err != nil {
		return File{}, err
	}
	if size > room {
		return File{}, workspaceFull(s.settings.Limits.WorkspaceMiB)
	}
	file := blob.Entry(path)
	n.Requested.Changes = []receipt.Change{{Op: "put", Path: path, Size: file.Size, SHA256: file.SHA256}}
	if err := s.judgeFiles(ctx, n, []File{file}); err != nil || file.Blob == "" {
		return file, err
	}
	return file, s.blobs.Sync(file.Blob)
}

// uploadReader tells the sender's failures from the disk's.
type uploadReader struct{ io.Reader }

func (r uploadReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // io.Copy knows the end by this very value
		broken := invalid("the upload ended early, so nothing was stored")
		broken.Cause = err
		return n, broken
	}
	return n, err
}

// judgeFiles lists files in an entry, and applies the policy to them.
func (s *sandbox) judgeFiles(ctx context.Context, n *entry, files []File) error {
	in := policy.Input{Kind: policy.KindUpload}
	for _, file := range files {
		if file.Folder {
			continue
		}
		n.Requested.Files = append(n.Requested.Files, receipt.File{Path: file.Path, Size: file.Size, SHA256: file.SHA256})
		in.Files = append(in.Files, policy.File{
			Path: file.Path, Size: file.Size, SHA256: file.SHA256,
			Open: func() (io.ReadCloser, error) { return s.blobs.Open(file.Blob) },
		})
	}
	if len(in.Files) == 0 {
		return nil
	}
	return s.engine.judge(ctx, s, "", &n.Requested, in)
}

// change edits the manifest and commits that with its entry, or does neither.
func (s *sandbox) change(ctx context.Context, n *entry, newBlobs []string, apply func(*workspace.Edit) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.settle(ctx)
	n.Requested.Workspace = s.files.Digest()
	edit := s.files.Edit()
	if err == nil {
		err = apply(edit)
	}
	if err != nil {
		edit.Undo()
		s.blobs.Remove(newBlobs...)
		return explain(err)
	}
	if err := s.appendEdit(ctx, n, s.record.Progress, edit, newBlobs); err != nil {
		return explain(err)
	}
	for _, file := range n.commit.Put {
		s.soil(file.Path)
	}
	for _, path := range n.commit.Remove {
		s.soil(path)
	}
	s.interrupt()
	return nil
}

// changeAt is change for an operation that needs no more than a path.
func (e *Engine) changeAt(ctx context.Context, owner Owner, id, path string, apply func(*sandbox, *entry, *workspace.Edit, string) error) error {
	s, err := e.open(ctx, owner, id)
	if err != nil {
		return err
	}
	defer e.done(s)
	if path, err = cleanPath(path); err != nil {
		return err
	}
	n := newEntry(receipt.KindFileChange, s.requested())
	return s.change(ctx, n, nil, func(edit *workspace.Edit) error { return apply(s, n, edit, path) })
}

// RemoveFile deletes a file, or a folder with all in it.
func (e *Engine) RemoveFile(ctx context.Context, owner Owner, id, path string) error {
	return e.changeAt(ctx, owner, id, path, func(s *sandbox, n *entry, edit *workspace.Edit, path string) error {
		_, err := s.find(path)
		n.Requested.Changes = []receipt.Change{{Op: "remove", Path: path}}
		edit.Remove(path)
		return err
	})
}

// MakeFolder makes a folder and its parents. ErrExists says that the path is taken.
func (e *Engine) MakeFolder(ctx context.Context, owner Owner, id, path string) (folder File, err error) {
	err = e.changeAt(ctx, owner, id, path, func(s *sandbox, n *entry, edit *workspace.Edit, path string) error {
		if _, taken := s.files.Get(path); taken {
			return conflict(ErrExists, "%.80q already exists", path)
		}
		if err := checkFileFits(s.files, path); err != nil {
			return err
		}
		folder = File{Path: path, Folder: true, ModTime: storedNow()}
		n.Requested.Changes = []receipt.Change{{Op: "mkdir", Path: path}}
		edit.Put(folder)
		return checkEntries(s.files)
	})
	return folder, err
}

// MoveFile renames a file or folder and makes the parents of its new place. A
// file may replace a file. The policy judges the files under their new names.
func (e *Engine) MoveFile(ctx context.Context, owner Owner, id, from, to string) (File, error) {
	s, err := e.open(ctx, owner, id)
	if err != nil {
		return File{}, err
	}
	defer e.done(s)
	from, badFrom := cleanPath(from)
	to, badTo := cleanPath(to)
	if err := cmp.Or(badFrom, badTo); err != nil {
		return File{}, err
	}
	var moved []File
	if err := s.locked(func() (err error) { moved, err = s.planMove(from, to); return err }); err != nil {
		return File{}, err
	}
	if from == to {
		return moved[0], nil
	}
	n := newEntry(receipt.KindFileChange, s.requested())
	n.Requested.Changes = []receipt.Change{{Op: "move", Path: from, To: to}}
	if err := s.judgeFiles(ctx, n, moved); err != nil {
		return File{}, err
	}
	return moved[0], s.change(ctx, n, nil, func(edit *workspace.Edit) error {
		if now, err := s.planMove(from, to); err != nil || !slices.Equal(now, moved) {
			return cmp.Or[error](err, conflict(nil, "%.80q changed while it was being moved", from))
		}
		edit.Move(from, to)
		return checkEntries(s.files)
	})
}

// planMove returns the entries that a move would make, in the order of their paths.
func (s *sandbox) planMove(from, to string) ([]File, error) {
	source, err := s.find(from)
	if err != nil || from == to {
		return []File{source}, err
	}
	if _, taken := s.files.Get(to); taken && source.Folder {
		return nil, conflict(ErrExists, "%.80q already exists", to)
	}
	if workspace.Below(to, from) {
		return nil, invalid("%.80q cannot be moved into itself", from)
	}
	moved := s.files.Tree(from)
	for i := range moved {
		if moved[i].Path, err = cleanPath(to + moved[i].Path[len(from):]); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(moved, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return moved, checkFileFits(s.files, to)
}

// roomFor returns how large a file at a path may be. It needs mu.
func (s *sandbox) roomFor(path string) int64 {
	old, _ := s.files.Get(path)
	return max(s.settings.Limits.WorkspaceMiB*mib-s.files.Footprint()+workspace.Footprint(old.Size), 0)
}

// checkFileFits refuses a file that would take the place of a folder, or need
// a folder in the place of a file.
func checkFileFits(files *workspace.Manifest, path string) error {
	if old, _ := files.Get(path); old.Folder {
		return conflict(ErrIsFolder, "%.80q is a folder", path)
	}
	if above, blocked := files.FileAbove(path); blocked {
		return conflict(ErrNotFolder, "%.80q is a file, so nothing can be inside it", above)
	}
	return nil
}

func checkEntries(files *workspace.Manifest) error {
	if files.Len() > channel.MaxEntries {
		return tooLarge(ErrWorkspaceFull, "a workspace holds at most %d files and folders", channel.MaxEntries)
	}
	return nil
}

func checkFootprint(files *workspace.Manifest, limitMiB int64) error {
	if files.Footprint() > limitMiB*mib {
		return workspaceFull(limitMiB)
	}
	return nil
}

func workspaceFull(limitMiB int64) *Error {
	return tooLarge(ErrWorkspaceFull, "the files do not fit in the workspace's %d MiB (limits.workspace_mib)", limitMiB)
}
