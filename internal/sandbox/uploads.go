package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file changes a sandbox's files for a caller.

// A plan makes a change in a manifest. It says what it did for the receipt, and
// returns the entries that it placed for the policy to judge.
type plan func(edit *workspace.Edit) (did receipt.Change, placed []File, err error)

// changing runs f on an owner's sandbox, which a drain waits for.
func (e *Engine) changing(ctx context.Context, owner Owner, id string, f func(*sandbox) error) error {
	s, err := e.open(ctx, owner, id)
	if err != nil {
		return err
	}
	defer e.done(s)
	s.uploads.Add(1)
	defer s.uploads.Add(-1)
	if e.isDraining() {
		return explain(ErrDraining)
	}
	return explained(f(s))
}

// carryOut runs a plan and checks its outcome. It needs mu. The caller commits the edit or undoes it.
func (s *sandbox) carryOut(p plan, edit *workspace.Edit, asked *receipt.Requested, now time.Time) ([]File, error) {
	s.noteFilesBefore(asked)
	before := s.files.Usage()
	did, placed, err := p(edit)
	for i := 0; err == nil && i < len(placed); i++ {
		err = checkKept(s.settings.State, placed[i])
	}
	if after := s.files.Usage(); err == nil && (after.Bytes > before.Bytes || after.Names > before.Names) {
		err = checkRoom(s.files, s.settings.Limits)
	}
	if err != nil {
		return nil, err
	}
	edit.StampFolders(now)
	did.Path, did.To = workspace.Text(did.Path), workspace.Text(did.To)
	asked.Changes, asked.Files = []receipt.Change{did}, signedFiles(placed)
	return placed, nil
}

// try runs a plan, and leaves the manifest as it was.
func (s *sandbox) try(p plan, asked *receipt.Requested) (placed []File, err error) {
	err = s.locked(func() (err error) {
		edit := s.files.Edit()
		defer edit.Undo()
		placed, err = s.carryOut(p, edit, asked, time.Time{})
		return err
	})
	return placed, err
}

// change has the policy judge a plan's files, and commits it with its entry, or
// does neither. made are the blobs that were written for it.
func (s *sandbox) change(ctx context.Context, made []string, p plan) (placed []File, err error) {
	n := newEntry(receipt.KindFileChange, s.requested())
	var judged []File
	if s.engine.config.Policy != nil {
		if judged, err = s.try(p, &n.Requested); err == nil {
			err = s.judgeFiles(ctx, n, judged)
		}
	}
	if err == nil {
		err = s.blobs.Sync(made...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	edit := s.files.Edit()
	if err = cmp.Or(err, s.settle(ctx)); err == nil {
		placed, err = s.carryOut(p, edit, &n.Requested, time.Now().UTC())
	}
	sameFile := func(a, b File) bool { return a.Path == b.Path && a.SHA256 == b.SHA256 }
	if err == nil && s.engine.config.Policy != nil && !slices.EqualFunc(judged, placed, sameFile) {
		err = conflict(nil, "the files changed while the policy was judging them, so nothing was stored")
	}
	if err != nil {
		edit.Undo()
		s.blobs.Remove(made...)
		return nil, err
	}
	delta := edit.Delta()
	n.commit.MakesRoom = len(placed) == 0 && len(delta.Removed) > 0
	if err := s.appendEdit(ctx, n, s.record.Progress, edit, made); err != nil {
		return nil, err
	}
	s.markDelta(delta)
	s.interrupt()
	return placed, nil
}

func (s *sandbox) judgeFiles(ctx context.Context, n *entry, files []File) error {
	in := policy.Input{Kind: policy.KindUpload}
	for _, file := range files {
		if file.Kind == workspace.File {
			in.Files = append(in.Files, policy.File{
				Path: workspace.Text(file.Path), Size: file.Size, SHA256: file.SHA256,
				Open: func() (io.ReadCloser, error) { return s.blobs.Content(file) },
			})
		}
	}
	if len(in.Files) == 0 {
		return nil
	}
	return s.engine.judge(ctx, s, "", &n.Requested, in)
}

// Upload is a file or an archive to put into a sandbox.
type Upload struct {
	Path    string
	Content io.Reader
	Size    int64   // of a file if it is known, so that too much is refused unread; else 0 or less
	Mode    *uint32 // of a file; without it, one that is replaced keeps its own
}

// PutFile writes a file and makes its folders. It is on disk when PutFile
// returns, and until then the old one is. An error of reading Content comes
// back wrapped, as invalid_request.
func (e *Engine) PutFile(ctx context.Context, owner Owner, id string, upload Upload) (file File, err error) {
	content := File{Size: max(upload.Size, 0)}
	put := func(edit *workspace.Edit) (receipt.Change, []File, error) {
		path, err := resolve(edit.Manifest, upload.Path, true)
		if errors.Is(err, errBadLink) { // if it is the last name, the file takes its place
			path, err = resolve(edit.Manifest, upload.Path, false)
		}
		if err == nil {
			err = checkFileFits(edit.Manifest, path)
		}
		if err != nil {
			return receipt.Change{}, nil, err
		}
		file = content
		file.Path, file.Mode, file.ModTime = path, workspace.FileMode, time.Now().UTC()
		if old, found := edit.Get(path); upload.Mode != nil {
			file.Mode = *upload.Mode
		} else if found && old.Kind == workspace.File {
			file.Mode = old.Mode
		}
		edit.Put(file)
		return receipt.Change{Op: "put", Path: path, Size: file.Size, SHA256: file.SHA256, Mode: Octal(file.Mode)}, []File{file}, nil
	}
	err = e.changing(ctx, owner, id, func(s *sandbox) error {
		if _, err := s.try(put, new(receipt.Requested)); err != nil {
			return err
		}
		// A batch's first file has a blob of its own, whatever its size turns out to be.
		batch := &workspace.Batch{Blobs: s.blobs}
		blob := batch.Store(&content)
		_, err := io.Copy(blob, io.LimitReader(uploadReader{upload.Content}, s.room().Bytes+1))
		if err = cmp.Or(err, blob.Close()); err != nil {
			s.blobs.Remove(batch.Made()...)
			return err
		}
		_, err = s.change(ctx, batch.Made(), put)
		return err
	})
	return file, err
}

// Octal spells a mode as the API does.
func Octal(mode uint32) string { return strconv.FormatUint(uint64(mode), 8) }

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

// PutArchive unpacks a tar into a folder, whole or not at all.
func (e *Engine) PutArchive(ctx context.Context, owner Owner, id string, upload Upload) (info client.ArchiveInfo, err error) {
	err = e.changing(ctx, owner, id, func(s *sandbox) error {
		var members []workspace.Change
		place := func(edit *workspace.Edit) (receipt.Change, []File, error) {
			folder, placed, err := unpack(edit, upload.Path, members, s.settings.Limits)
			return receipt.Change{Op: "unpack", Path: folder, Size: info.Size, SHA256: info.SHA256}, placed, err
		}
		if _, err := s.try(place, new(receipt.Requested)); err != nil {
			return err
		}
		sum, size := sha256.New(), new(counter)
		batch := &workspace.Batch{Blobs: s.blobs}
		var err error
		members, err = workspace.ReadArchive(io.TeeReader(uploadReader{upload.Content}, io.MultiWriter(sum, size)), batch, s.room())
		err = cmp.Or(err, batch.Close())
		made := batch.Made()
		if err != nil {
			s.blobs.Remove(made...)
			return archiveProblem(err, s.settings.Limits)
		}
		info = client.ArchiveInfo{Entries: len(members), Size: int64(*size), SHA256: hex.EncodeToString(sum.Sum(nil))}
		_, err = s.change(ctx, made, place)
		return err
	})
	return info, err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func archiveProblem(err error, limits client.Limits) error {
	if past, ok := errors.AsType[*workspace.LimitError](err); ok {
		return workspaceFull(past.Limit, limits)
	}
	if _, known := errors.AsType[*Error](err); !known && errors.Is(err, workspace.ErrBadArchive) {
		return invalid("%v", err)
	}
	return err
}

// unpack puts an archive's members below a folder. Links on the way are
// followed, as for an upload. One in a member's own place is replaced, as by
// tar, unless it leads to a folder and the member is one.
func unpack(edit *workspace.Edit, given string, members []workspace.Change, limits client.Limits) (folder string, placed []File, err error) {
	if folder, err = resolve(edit.Manifest, given, true); err != nil {
		return "", nil, err
	}
	if old, _ := edit.Get(folder); old.Kind != workspace.Folder {
		top := workspace.Change{Entry: File{Path: workspace.Root, Kind: workspace.Folder, Mode: workspace.FolderMode, ModTime: time.Now().UTC()}}
		members = append([]workspace.Change{top}, members...)
	}
	room := boxLimits(limits).Room()
	for _, member := range members {
		entry, isFolder := member.Entry, member.Kind == workspace.Folder
		if entry.Path, err = resolve(edit.Manifest, path.Join(folder, member.Path), isFolder); err != nil {
			return "", nil, err
		}
		switch old, found := edit.Get(entry.Path); {
		case found && isFolder && old.Kind != workspace.Folder:
			err = conflict(ErrNotFolder, "%.80q is a file, so it cannot be a folder", entry.Path)
		case !found || !isFolder:
			err = checkFileFits(edit.Manifest, entry.Path)
		}
		if err != nil {
			return "", nil, err
		}
		if member.Op == workspace.Put {
			edit.Put(entry)
		} else if target, _ := resolve(edit.Manifest, path.Join(folder, member.Target), false); target != entry.Path && !edit.Link(entry.Path, target) {
			return "", nil, invalid("the archive links %.80q to %.80q, which is no file", member.Path, member.Target)
		}
		entry, _ = edit.Get(entry.Path)
		if placed = append(placed, entry); edit.Usage().Names > room.Names {
			return "", nil, workspaceFull(workspace.ReasonEntries, limits)
		}
	}
	return folder, placed, nil
}

// RemoveFile deletes a file or a link, or a folder with all in it.
func (e *Engine) RemoveFile(ctx context.Context, owner Owner, id, path string) error {
	return e.changing(ctx, owner, id, func(s *sandbox) error {
		s.saveIfIdle(ctx)
		_, err := s.change(ctx, nil, func(edit *workspace.Edit) (receipt.Change, []File, error) {
			file, err := findMovable(edit.Manifest, path)
			if err == nil {
				edit.Remove(file.Path)
			}
			return receipt.Change{Op: "remove", Path: file.Path}, nil, err
		})
		return err
	})
}

func findMovable(files *workspace.Manifest, given string) (File, error) {
	file, err := find(files, given, false)
	if err == nil && workspace.IsRoot(file.Path) {
		err = invalid("%.80q is one of the sandbox's own folders, which stay", given)
	}
	return file, err
}

// MakeFolder makes a folder and its parents. ErrExists says that the path is taken.
func (e *Engine) MakeFolder(ctx context.Context, owner Owner, id, path string) (folder File, err error) {
	err = e.changing(ctx, owner, id, func(s *sandbox) error {
		_, err := s.change(ctx, nil, func(edit *workspace.Edit) (did receipt.Change, _ []File, err error) {
			folder = File{Kind: workspace.Folder, Mode: workspace.FolderMode, ModTime: time.Now().UTC()}
			if folder.Path, err = resolve(edit.Manifest, path, false); err != nil {
				return did, nil, err
			}
			if _, taken := edit.Get(folder.Path); taken {
				return did, nil, conflict(ErrExists, "%.80q already exists", path)
			}
			if err = checkFileFits(edit.Manifest, folder.Path); err == nil {
				edit.Put(folder)
			}
			return receipt.Change{Op: "mkdir", Path: folder.Path}, []File{folder}, err
		})
		return err
	})
	return folder, err
}

// MoveFile renames an entry and makes the parents of its new place. A file may
// replace a file. The policy judges the files under their new names.
func (e *Engine) MoveFile(ctx context.Context, owner Owner, id, from, to string) (moved File, err error) {
	err = e.changing(ctx, owner, id, func(s *sandbox) error {
		s.saveIfIdle(ctx)
		placed, err := s.change(ctx, nil, func(edit *workspace.Edit) (receipt.Change, []File, error) { return move(edit, from, to) })
		if err == nil {
			moved = placed[0]
		}
		return err
	})
	return moved, err
}

func move(edit *workspace.Edit, from, to string) (did receipt.Change, placed []File, err error) {
	source, err := findMovable(edit.Manifest, from)
	if err == nil {
		to, err = resolve(edit.Manifest, to, false)
	}
	did = receipt.Change{Op: "move", Path: source.Path, To: to}
	switch _, taken := edit.Get(to); {
	case err != nil || to == source.Path:
		return did, []File{source}, err
	case taken && source.Kind == workspace.Folder:
		return did, nil, conflict(ErrExists, "%.80q already exists", to)
	case workspace.Below(to, source.Path):
		return did, nil, invalid("%.80q cannot be moved into itself", from)
	}
	if err := checkFileFits(edit.Manifest, to); err != nil {
		return did, nil, err
	}
	edit.Move(source.Path, to)
	placed = edit.Tree(to)
	slices.SortFunc(placed, func(a, b File) int { return cmp.Compare(a.Path, b.Path) })
	if long := slices.IndexFunc(placed, func(file File) bool { return len(file.Path) > workspace.MaxPath }); long >= 0 {
		err = invalid("%.80q would be longer than %d bytes", placed[long].Path, workspace.MaxPath)
	}
	return did, placed, err
}

// checkFileFits refuses a file that would take the place of a folder, or need
// a folder in the place of a file.
func checkFileFits(files *workspace.Manifest, path string) error {
	if old, _ := files.Get(path); old.Kind == workspace.Folder {
		return conflict(ErrIsFolder, "%.80q is a folder", path)
	}
	if above, blocked := files.Blocker(path); blocked {
		return conflict(ErrNotFolder, "%.80q is a file, so nothing can be inside it", above.Path)
	}
	return nil
}

func checkRoom(files *workspace.Manifest, limits client.Limits) error {
	if limit := files.Usage().Excess(boxLimits(limits).Room()); limit != "" {
		return workspaceFull(limit, limits)
	}
	return nil
}

func workspaceFull(limit string, limits client.Limits) *Error {
	if limit == workspace.ReasonEntries {
		return tooLarge(ErrWorkspaceFull, "the workspace holds at most %d files, folders and links (limits.workspace_entries)", limits.WorkspaceEntries)
	}
	return tooLarge(ErrWorkspaceFull, "the files do not fit in the workspace's %d MiB (limits.workspace_mib)", limits.WorkspaceMiB)
}
