package engine

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// input is a file to write before the code runs.
type input struct {
	File
	given   string // its path as the caller spelt it, which is the one to sign
	content []byte
}

func (b *Bounds) unpackFiles(files []client.InputFile, limits client.Limits) ([]input, error) {
	if len(files) == 0 {
		return nil, nil
	}
	if len(files) > limits.WorkspaceEntries {
		return nil, workspaceFull(workspace.ReasonEntries, limits)
	}
	var total int64
	for _, file := range files {
		total += int64(len(file.Content) + len(file.ContentBase64))
	}
	if total > b.InlineBytes {
		return nil, tooLarge(nil, "the files have %d bytes, above the limit of %d: upload them to a sandbox instead", total, b.InlineBytes)
	}
	inputs, taken := make([]input, len(files)), make(map[string]bool, len(files))
	for i, file := range files {
		clean, err := workspace.Clean(file.Path)
		switch {
		case err != nil:
			return nil, invalid("files[%d].path %.80q: %v", i, file.Path, err)
		case workspace.IsRoot(clean):
			return nil, invalid("files[%d].path %.80q: the path names a folder", i, file.Path)
		case taken[clean]:
			return nil, invalid("files[%d].path %.80q is given twice", i, clean)
		case file.Content != "" && len(file.ContentBase64) > 0:
			return nil, invalid("files[%d]: give content or content_base64, not both", i)
		}
		taken[clean] = true
		content := file.Bytes()
		inputs[i] = input{File{Path: clean, Size: int64(len(content)), SHA256: receipt.Digest(content)}, path.Clean(file.Path), content}
	}
	// The folders count too, and a few deep paths can need very many.
	folders, used, room := map[string]bool{}, workspace.Usage{}, boxLimits(limits).Room()
	for _, in := range inputs {
		for folder := workspace.Parent(in.Path); !workspace.IsRoot(folder) && !folders[folder]; folder = workspace.Parent(folder) {
			if taken[folder] {
				return nil, invalid("files: %.80q is a file, so %.80q cannot be inside it", folder, in.Path)
			}
			folders[folder], used.Entries, used.Names = true, used.Entries+1, used.Names+int64(len(folder))
		}
		if limit := used.Excess(room); limit != "" {
			return nil, workspaceFull(limit, limits)
		}
	}
	return inputs, nil
}

// checkCwd returns a call's working folder as the guest knows it.
func checkCwd(cwd string) (string, error) {
	if cwd == "" {
		return "", nil
	}
	clean, err := workspace.Clean(cwd)
	if errors.Is(err, workspace.ErrOutside) {
		return path.Clean(cwd), nil // one of the system's, which only the guest can check
	}
	if err != nil {
		return "", invalid("cwd %.80q: %v", cwd, err)
	}
	return workspace.Absolute(clean), nil
}

// placeInputs puts a call's files into a manifest. It follows no link: one that
// an earlier call left could send them anywhere. It returns the links that gave way to folders.
func placeInputs(edit *workspace.Edit, inputs []input, now time.Time) (replaced []string) {
	for _, in := range inputs {
		if blocker, blocked := edit.Blocker(in.Path); blocked {
			replaced = append(replaced, blocker.Path)
		}
		in.Mode, in.ModTime = workspace.FileMode, now
		if old, found := edit.Get(in.Path); found && old.Kind == workspace.File {
			in.Mode = old.Mode | 0o600
		}
		edit.Put(in.File)
	}
	edit.StampFolders(now)
	return replaced
}

// tryInputs places the call's files, and refuses them, or a working folder, that the sandbox has no place for.
func (x *execution) tryInputs(edit *workspace.Edit) error {
	for _, in := range x.inputs {
		if err := checkKept(x.asked.State, in.File); err != nil {
			return err
		}
		if blocker, _ := edit.Blocker(in.Path); blocker.Kind != workspace.Link {
			if err := checkFileFits(edit.Manifest, in.Path); err != nil {
				return err
			}
		}
	}
	placeInputs(edit, x.inputs, x.placed)
	if cwd, err := workspace.Clean(x.guest.Cwd); err == nil {
		place, err := edit.Resolve(cwd, true)
		if folder, _ := edit.Get(place); folder.Kind != workspace.Folder && !errors.Is(err, workspace.ErrOutside) {
			return invalid("cwd %.80q is not a folder in the sandbox, so nothing was run", x.asked.Cwd)
		}
	}
	return checkRoom(edit.Manifest, x.asked.Limits)
}

// checkKept refuses a file that a sandbox of this state would not keep.
func checkKept(state client.State, entry File) error {
	switch {
	case state == client.StateNone && strings.HasPrefix(entry.Path, "/"):
		return invalid("%.80q: a one-shot's files go in its workspace", entry.Path)
	case state == client.StateFiles && !workspace.KeptWhenShared(entry.Path, entry.Kind):
		return invalid("%.80q: of the home, a files sandbox keeps only installed packages", entry.Path)
	}
	return nil
}

// openInput returns a function that opens the call's own files, and leaves any other to rest.
func (x *execution) openInput(rest func(File) (io.ReadCloser, error)) func(File) (io.ReadCloser, error) {
	contents := make(map[string][]byte, len(x.inputs))
	for _, in := range x.inputs {
		contents[in.Path] = in.content
	}
	return func(file File) (io.ReadCloser, error) {
		if content, found := contents[file.Path]; found {
			return io.NopCloser(bytes.NewReader(content)), nil
		}
		return rest(file)
	}
}

// storeInputs keeps the call's files as blobs, which the commit will name.
func (x *execution) storeInputs() (err error) {
	batch := workspace.Batch{Blobs: x.sandbox.blobs}
	for i := 0; err == nil && i < len(x.inputs); i++ {
		blob := batch.Store(&x.inputs[i].File)
		_, err = blob.Write(x.inputs[i].content)
		err = cmp.Or(err, blob.Close())
	}
	err = cmp.Or(err, batch.Close())
	x.inputBlobs = batch.Made()
	return err
}
