package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Input is a file to write before the code runs.
type Input struct {
	workspace.Entry
	Given   string // its path as the caller spelt it, which is the one to sign
	Content []byte
}

// ParseInputs checks a request's files.
func ParseInputs(files []client.InputFile, mostBytes int64, allowed client.Limits) ([]Input, error) {
	if len(files) == 0 {
		return nil, nil
	}
	if len(files) > allowed.WorkspaceEntries {
		return nil, workspaceFull(workspace.ReasonEntries, allowed)
	}
	var total int64
	for _, file := range files {
		total += int64(len(file.Content) + len(file.ContentBase64))
	}
	if total > mostBytes {
		return nil, problem.TooLarge(nil, "the files have %d bytes, above the limit of %d: upload them to a sandbox instead", total, mostBytes)
	}
	inputs, taken := make([]Input, len(files)), make(map[string]bool, len(files))
	for i, file := range files {
		clean, err := workspace.Clean(file.Path)
		switch {
		case err != nil:
			return nil, problem.Invalid("files[%d].path %.80q: %v", i, file.Path, err)
		case workspace.IsRoot(clean):
			return nil, problem.Invalid("files[%d].path %.80q: the path names a folder", i, file.Path)
		case taken[clean]:
			return nil, problem.Invalid("files[%d].path %.80q is given twice", i, clean)
		case file.Content != "" && len(file.ContentBase64) > 0:
			return nil, problem.Invalid("files[%d]: give content or content_base64, not both", i)
		}
		taken[clean] = true
		content := file.Bytes()
		inputs[i] = Input{workspace.Entry{Path: clean, Size: int64(len(content)), SHA256: receipt.Digest(content)}, path.Clean(file.Path), content}
	}
	// The folders count too, and a few deep paths can need very many.
	folders, used, room := map[string]bool{}, workspace.Usage{}, limits.Room(allowed)
	for _, in := range inputs {
		for folder := workspace.Parent(in.Path); !workspace.IsRoot(folder) && !folders[folder]; folder = workspace.Parent(folder) {
			if taken[folder] {
				return nil, problem.Invalid("files: %.80q is a file, so %.80q cannot be inside it", folder, in.Path)
			}
			folders[folder], used.Entries, used.Names = true, used.Entries+1, used.Names+int64(len(folder))
		}
		if limit := used.Excess(room); limit != "" {
			return nil, workspaceFull(limit, allowed)
		}
	}
	return inputs, nil
}

// ParseCwd returns a call's working folder as the guest knows it.
func ParseCwd(cwd string) (string, error) {
	if cwd == "" {
		return "", nil
	}
	clean, err := workspace.Clean(cwd)
	if errors.Is(err, workspace.ErrOutside) {
		return path.Clean(cwd), nil // one of the system's, which only the guest can check
	}
	if err != nil {
		return "", problem.Invalid("cwd %.80q: %v", cwd, err)
	}
	return workspace.Absolute(clean), nil
}

// placeInputs puts a call's files into a manifest. It follows no link: one that
// an earlier call left could send them anywhere. It returns the links that gave way to folders.
func placeInputs(edit *workspace.Edit, inputs []Input, now time.Time) (replaced []string) {
	for _, in := range inputs {
		if blocker, blocked := edit.Blocker(in.Path); blocked {
			replaced = append(replaced, blocker.Path)
		}
		in.Mode, in.ModTime = workspace.FileMode, now
		if old, found := edit.Get(in.Path); found && old.Kind == workspace.File {
			in.Mode = old.Mode | 0o600
		}
		edit.Put(in.Entry)
	}
	edit.StampFolders(now)
	return replaced
}

// tryInputs places the call's files, and refuses them, or a working folder, that the sandbox has no place for.
func (j *Job) tryInputs(edit *workspace.Edit, now time.Time) error {
	for _, in := range j.Inputs {
		if err := checkKept(j.Asked.State, in.Entry); err != nil {
			return err
		}
		if blocker, _ := edit.Blocker(in.Path); blocker.Kind != workspace.Link {
			if err := checkFileFits(edit.Manifest, in.Path); err != nil {
				return err
			}
		}
	}
	placeInputs(edit, j.Inputs, now)
	if cwd, err := workspace.Clean(j.Cwd); err == nil {
		place, err := edit.Resolve(cwd, true)
		if folder, _ := edit.Get(place); folder.Kind != workspace.Folder && !errors.Is(err, workspace.ErrOutside) {
			return problem.Invalid("cwd %.80q is not a folder in the sandbox, so nothing was run", j.Asked.Cwd)
		}
	}
	return checkRoom(edit.Manifest, j.Asked.Limits)
}

// checkKept refuses a file that a sandbox of this state would not keep.
func checkKept(state client.State, entry workspace.Entry) error {
	switch {
	case state == client.StateNone && strings.HasPrefix(entry.Path, "/"):
		return problem.Invalid("%.80q: a one-shot's files go in its workspace", entry.Path)
	case state != client.StateNone && state != client.StateMemory && !workspace.KeptWhenShared(entry.Path, entry.Kind):
		return problem.Invalid("%.80q: of the home, a %s sandbox keeps only installed packages", entry.Path, state)
	}
	return nil
}

// openInput returns a function that opens the call's own files, and leaves any other to rest.
func (j *Job) openInput(rest func(workspace.Entry) (io.ReadCloser, error)) func(workspace.Entry) (io.ReadCloser, error) {
	contents := make(map[string][]byte, len(j.Inputs))
	for _, in := range j.Inputs {
		contents[in.Path] = in.Content
	}
	return func(file workspace.Entry) (io.ReadCloser, error) {
		if content, found := contents[file.Path]; found {
			return io.NopCloser(bytes.NewReader(content)), nil
		}
		return rest(file)
	}
}

// storeInputs keeps the call's files as blobs, which the commit will name.
func (j *Job) storeInputs(s *Sandbox) (made []string, err error) {
	batch := workspace.Batch{Blobs: s.blobs}
	for i := 0; err == nil && i < len(j.Inputs); i++ {
		if err = s.takeDisk(j.Inputs[i].Size); err != nil {
			break
		}
		blob := batch.Store(&j.Inputs[i].Entry)
		_, err = blob.Write(j.Inputs[i].Content)
		err = cmp.Or(err, blob.Close())
	}
	err = cmp.Or(err, batch.Close())
	return batch.Made(), err
}
