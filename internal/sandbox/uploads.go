package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file changes a sandbox's files for a caller.

// A plan makes a change in a manifest. It says what it did for the receipt, and
// returns the entries that it placed for the policy to judge.
type plan func(edit *workspace.Edit) (did receipt.Change, placed []workspace.Entry, err error)

// changing runs f, which a drain waits for. f finds what the sandbox's processes have written, and they are shown its changes.
func (s *Sandbox) changing(ctx context.Context, f func() error) error {
	s.uploads.Add(1)
	defer s.uploads.Add(-1)
	if s.registry.draining.Load() {
		return problem.ErrDraining
	}
	s.exchange(ctx)
	defer s.exchange(ctx)
	return f()
}

// carryOut runs a plan and checks its outcome. It needs mu. The caller commits the edit or undoes it.
func (s *Sandbox) carryOut(p plan, edit *workspace.Edit, asked *receipt.Requested, now time.Time) ([]workspace.Entry, error) {
	s.noteFilesBefore(asked)
	before := s.files.Usage()
	did, placed, err := p(edit)
	for i := 0; err == nil && i < len(placed); i++ {
		err = checkKept(s.State, placed[i])
	}
	if after := s.files.Usage(); err == nil && (after.Bytes > before.Bytes || after.Names > before.Names) {
		err = s.checkRoom()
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
func (s *Sandbox) try(p plan, asked *receipt.Requested) (placed []workspace.Entry, err error) {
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
func (s *Sandbox) change(ctx context.Context, made []string, p plan) (placed []workspace.Entry, err error) {
	n := ledger.NewEntry(receipt.KindFileChange, s.requested())
	var judged []workspace.Entry
	if s.registry.Judge != nil {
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
	if err = cmp.Or(err, s.flush(ctx)); err == nil {
		placed, err = s.carryOut(p, edit, &n.Requested, time.Now().UTC())
	}
	sameFile := func(a, b workspace.Entry) bool { return a.Path == b.Path && a.SHA256 == b.SHA256 }
	if err == nil && s.registry.Judge != nil && !slices.EqualFunc(judged, placed, sameFile) {
		err = problem.Conflict(nil, "the files changed while the policy was judging them, so nothing was stored")
	}
	if err != nil {
		edit.Undo()
		s.blobs.Remove(made...)
		return nil, err
	}
	delta := edit.Delta()
	n.With.MakesRoom = len(placed) == 0 && len(delta.Removed) > 0
	if err := s.appendEdit(ctx, n, s.chain.Progress, edit, made); err != nil {
		return nil, err
	}
	if s.markDelta(delta); !s.shared() {
		s.dropOvertakenInputs()
	}
	return placed, nil
}

func (s *Sandbox) judgeFiles(ctx context.Context, n *ledger.Entry, files []workspace.Entry) error {
	var judged []policy.File
	for _, file := range files {
		if file.Kind == workspace.File {
			judged = append(judged, policy.File{
				Path: workspace.Text(file.Path), Size: file.Size, SHA256: file.SHA256,
				Open: func() (io.ReadCloser, error) { return s.blobs.Content(file) },
			})
		}
	}
	if len(judged) == 0 {
		return nil
	}
	return s.registry.Judge(ctx, s, &n.Requested, judged)
}

// Upload is a file or an archive to put into a sandbox.
type Upload struct {
	Path    string
	Content io.Reader
	Size    int64   // of a file if it is known, so that too much is refused unread; else 0 or less
	Mode    *uint32 // of a file; without it, one that is replaced keeps its own
	// Metadata takes the place of any that the file had: see workspace.Entry.
	Metadata string
}

// PutFile writes a file and makes its folders. It is on disk when PutFile
// returns, and until then the old one is. An error of reading Content comes
// back wrapped, as invalid_request.
func (s *Sandbox) PutFile(ctx context.Context, upload Upload) (file workspace.Entry, err error) {
	content := workspace.Entry{Size: max(upload.Size, 0), Metadata: upload.Metadata}
	put := func(edit *workspace.Edit) (receipt.Change, []workspace.Entry, error) {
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
		return receipt.Change{Op: "put", Path: path, Size: file.Size, SHA256: file.SHA256, Mode: workspace.Octal(file.Mode)}, []workspace.Entry{file}, nil
	}
	err = s.changing(ctx, func() error {
		if _, err := s.try(put, new(receipt.Requested)); err != nil {
			return err
		}
		// A batch's first file has a blob of its own, whatever its size turns out to be.
		batch := &workspace.Batch{Blobs: s.blobs}
		blob := batch.Store(&content)
		_, err := io.Copy(blob, io.LimitReader(uploadReader{upload.Content, s}, s.room().Bytes+1))
		if err = cmp.Or(err, blob.Close()); err != nil {
			s.blobs.Remove(batch.Made()...)
			return err
		}
		_, err = s.change(ctx, batch.Made(), put)
		return err
	})
	return file, err
}

// uploadReader tells the sender's failures from the disk's, and holds an upload to its tenant's share of that.
type uploadReader struct {
	io.Reader
	to *Sandbox
}

func (r uploadReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // io.Copy knows the end by this very value
		broken := problem.Invalid("the upload ended early, so nothing was stored")
		broken.Cause = err
		return n, broken
	}
	if refused := r.to.takeDisk(int64(n)); refused != nil {
		return 0, problem.Explain(refused)
	}
	return n, err
}

// RemoveFile deletes a file or a link, or a folder with all in it.
func (s *Sandbox) RemoveFile(ctx context.Context, path string) error {
	return s.changing(ctx, func() error {
		_, err := s.change(ctx, nil, func(edit *workspace.Edit) (receipt.Change, []workspace.Entry, error) {
			file, err := findMovable(edit.Manifest, path)
			if err == nil {
				edit.Remove(file.Path)
			}
			return receipt.Change{Op: "remove", Path: file.Path}, nil, err
		})
		return err
	})
}

func findMovable(files *workspace.Manifest, given string) (workspace.Entry, error) {
	file, err := find(files, given, false)
	if err == nil && workspace.IsRoot(file.Path) {
		err = problem.Invalid("%.80q is one of the sandbox's own folders, which stay", given)
	}
	return file, err
}

// MakeFolder makes a folder and its parents. problem.ErrExists says that the path is taken.
func (s *Sandbox) MakeFolder(ctx context.Context, path string) (folder workspace.Entry, err error) {
	err = s.changing(ctx, func() error {
		_, err := s.change(ctx, nil, func(edit *workspace.Edit) (did receipt.Change, _ []workspace.Entry, err error) {
			folder = workspace.Entry{Kind: workspace.Folder, Mode: workspace.FolderMode, ModTime: time.Now().UTC()}
			if folder.Path, err = resolve(edit.Manifest, path, false); err != nil {
				return did, nil, err
			}
			if _, taken := edit.Get(folder.Path); taken {
				return did, nil, problem.Conflict(problem.ErrExists, "%.80q already exists", path)
			}
			if err = checkFileFits(edit.Manifest, folder.Path); err == nil {
				edit.Put(folder)
			}
			return receipt.Change{Op: "mkdir", Path: folder.Path}, []workspace.Entry{folder}, err
		})
		return err
	})
	return folder, err
}

// MoveFile renames an entry and makes the parents of its new place. A file may
// replace a file. The policy judges the files under their new names.
func (s *Sandbox) MoveFile(ctx context.Context, from, to string) (moved workspace.Entry, err error) {
	err = s.changing(ctx, func() error {
		placed, err := s.change(ctx, nil, func(edit *workspace.Edit) (receipt.Change, []workspace.Entry, error) { return move(edit, from, to) })
		if err == nil {
			moved = placed[0]
		}
		return err
	})
	return moved, err
}

func move(edit *workspace.Edit, from, to string) (did receipt.Change, placed []workspace.Entry, err error) {
	source, err := findMovable(edit.Manifest, from)
	if err == nil {
		to, err = resolve(edit.Manifest, to, false)
	}
	did = receipt.Change{Op: "move", Path: source.Path, To: to}
	switch _, taken := edit.Get(to); {
	case err != nil || to == source.Path:
		return did, []workspace.Entry{source}, err
	case taken && source.Kind == workspace.Folder:
		return did, nil, problem.Conflict(problem.ErrExists, "%.80q already exists", to)
	case workspace.Below(to, source.Path):
		return did, nil, problem.Invalid("%.80q cannot be moved into itself", from)
	}
	if err := checkFileFits(edit.Manifest, to); err != nil {
		return did, nil, err
	}
	edit.Move(source.Path, to)
	placed = edit.Tree(to)
	slices.SortFunc(placed, func(a, b workspace.Entry) int { return cmp.Compare(a.Path, b.Path) })
	if long := slices.IndexFunc(placed, func(file workspace.Entry) bool { return len(file.Path) > workspace.MaxPath }); long >= 0 {
		err = problem.Invalid("%.80q would be longer than %d bytes", placed[long].Path, workspace.MaxPath)
	}
	return did, placed, err
}

// checkFileFits refuses a file that would take the place of a folder, or need
// a folder in the place of a file.
func checkFileFits(files *workspace.Manifest, path string) error {
	if old, _ := files.Get(path); old.Kind == workspace.Folder {
		return problem.Conflict(nil, "%.80q is a folder", path)
	}
	if above, blocked := files.Blocker(path); blocked {
		return problem.Conflict(nil, "%.80q is a file, so nothing can be inside it", above.Path)
	}
	return nil
}

func checkRoom(files *workspace.Manifest, allowed client.Limits) error {
	if limit := files.Usage().Excess(limits.Room(allowed)); limit != "" {
		return workspaceFull(limit, allowed)
	}
	return nil
}

// checkRoom needs mu.
func (s *Sandbox) checkRoom() error {
	if err := checkRoom(s.files, s.Limits); err != nil || s.files.Usage().Excess(s.roomForFiles()) == "" {
		return err
	}
	return problem.TooLarge(problem.ErrWorkspaceFull, "the files and the %d bytes of saved variables do not fit in the workspace's %d MiB (limits.workspace_mib)",
		s.chain.Variables.Size(), s.Limits.WorkspaceMiB)
}

func workspaceFull(limit string, allowed client.Limits) *problem.Error {
	if limit == workspace.ReasonEntries {
		return problem.TooLarge(problem.ErrWorkspaceFull, "the workspace holds at most %d files, folders and links (limits.workspace_entries)", allowed.WorkspaceEntries)
	}
	return problem.TooLarge(problem.ErrWorkspaceFull, "the files do not fit in the workspace's %d MiB (limits.workspace_mib)", allowed.WorkspaceMiB)
}
