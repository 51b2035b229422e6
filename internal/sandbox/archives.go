package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"path"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// PutArchive unpacks a tar into a folder, whole or not at all.
func (s *Sandbox) PutArchive(ctx context.Context, upload Upload) (info client.ArchiveInfo, err error) {
	const buffers = 256 << 10 // with those of gzip
	if err := memory.Of(ctx).Take(ctx, memory.Body, buffers); err != nil {
		return info, err
	}
	err = s.changing(ctx, func() error {
		var members []workspace.Change
		place := func(edit *workspace.Edit) (receipt.Change, []workspace.Entry, error) {
			folder, placed, err := unpack(edit, upload.Path, members, s.Limits)
			return receipt.Change{Op: "unpack", Path: folder, Size: info.Size, SHA256: info.SHA256}, placed, err
		}
		if _, err := s.try(place, new(receipt.Requested)); err != nil {
			return err
		}
		sum, size := sha256.New(), new(counter)
		batch := &workspace.Batch{Blobs: s.blobs}
		charge := func(member workspace.Change) error {
			return memory.Of(ctx).Take(ctx, memory.Body, sizeOfEntry(member.Entry))
		}
		var err error
		members, err = workspace.ReadArchive(io.TeeReader(uploadReader{upload.Content, s}, io.MultiWriter(sum, size)), batch, s.room(), charge)
		err = cmp.Or(err, batch.Close())
		made := batch.Made()
		if err != nil {
			s.blobs.Remove(made...)
			return archiveProblem(err, s.Limits)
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

func archiveProblem(err error, allowed client.Limits) error {
	if past, ok := errors.AsType[*workspace.LimitError](err); ok {
		return workspaceFull(past.Limit, allowed)
	}
	if _, known := errors.AsType[*problem.Error](err); !known && errors.Is(err, workspace.ErrBadArchive) {
		return problem.Invalid("%v", err)
	}
	return err
}

// unpack puts an archive's members below a folder. Links on the way are
// followed, as for an upload. One in a member's own place is replaced, as by
// tar, unless it leads to a folder and the member is one.
func unpack(edit *workspace.Edit, given string, members []workspace.Change, allowed client.Limits) (folder string, placed []workspace.Entry, err error) {
	if folder, err = resolve(edit.Manifest, given, true); err != nil {
		return "", nil, err
	}
	if old, _ := edit.Get(folder); old.Kind != workspace.Folder {
		top := workspace.Change{Entry: workspace.Entry{Path: workspace.Root, Kind: workspace.Folder, Mode: workspace.FolderMode, ModTime: time.Now().UTC()}}
		members = append([]workspace.Change{top}, members...)
	}
	room := limits.Room(allowed)
	for _, member := range members {
		entry, isFolder := member.Entry, member.Kind == workspace.Folder
		if entry.Path, err = resolve(edit.Manifest, path.Join(folder, member.Path), isFolder); err != nil {
			return "", nil, err
		}
		switch old, found := edit.Get(entry.Path); {
		case found && isFolder && old.Kind != workspace.Folder:
			err = problem.Conflict(nil, "%.80q is a file, so it cannot be a folder", entry.Path)
		case !found || !isFolder:
			err = checkFileFits(edit.Manifest, entry.Path)
		}
		if err != nil {
			return "", nil, err
		}
		if member.Op == workspace.Put {
			edit.Put(entry)
		} else if target, _ := resolve(edit.Manifest, path.Join(folder, member.Target), false); target != entry.Path && !edit.Link(entry.Path, target) {
			return "", nil, problem.Invalid("the archive links %.80q to %.80q, which is no file", member.Path, member.Target)
		}
		entry, _ = edit.Get(entry.Path)
		if placed = append(placed, entry); edit.Usage().Names > room.Names {
			return "", nil, workspaceFull(workspace.ReasonEntries, allowed)
		}
	}
	return folder, placed, nil
}
