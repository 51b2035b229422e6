package e2b

import (
	"encoding/json"
	"io/fs"
	"path"
	"time"

	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// nameSize is what tmpfs adds to a folder's size for each name in it, and for "." and "..".
const nameSize = 20

type entry struct {
	Name        string    `json:"name"`
	Type        string    `json:"type"`
	Path        string    `json:"path"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	Modified    time.Time `json:"modifiedTime"`
	Target      string    `json:"symlinkTarget,omitempty"`
	IsLink      bool      `json:"isSymlink,omitempty"`

	Metadata json.RawMessage `json:"metadata,omitempty"`
}

func typeOf(kind workspace.Kind) string {
	return [...]string{workspace.File: "FILE_TYPE_FILE", workspace.Folder: "FILE_TYPE_DIRECTORY", workspace.Link: "FILE_TYPE_SYMLINK"}[kind]
}

func pathOf(file workspace.Entry) string { return absolute(workspace.Text(file.Path)) }

func modeOf(file workspace.Entry) fs.FileMode {
	mode := fs.FileMode(file.Mode).Perm() | [...]fs.FileMode{workspace.Folder: fs.ModeDir, workspace.Link: fs.ModeSymlink}[file.Kind]
	for bit, flag := range map[uint32]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky} {
		if file.Mode&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

// entryOf gives a link the type, the mode and the path of what it leads to, if the sandbox keeps that.
func (r *request) entryOf(file workspace.Entry) entry {
	name, mode := pathOf(file), modeOf(file)
	e := entry{
		Name: path.Base(name), Type: typeOf(file.Kind), Path: name, Size: file.Size, Mode: uint32(mode.Perm()), Permissions: mode.String(),
		Owner: user, Group: user, Modified: door.ModTime(file), Metadata: json.RawMessage(file.Metadata),
	}
	switch file.Kind {
	case workspace.File:
	case workspace.Folder:
		names, _ := r.service.Engine.CountIn(r.Context(), r.caller.Principal, r.sandbox.ID, file) // it fails only if the sandbox has just gone
		e.Size = nameSize * int64(names+2)
	case workspace.Link:
		e.IsLink, e.Size, e.Target = true, int64(len(file.Target)), workspace.Text(file.Target)
		if end, err := r.service.Engine.StatFile(r.Context(), r.caller.Principal, r.sandbox.ID, file.Path, true); err == nil {
			e.Type, e.Mode, e.Target = typeOf(end.Kind), uint32(modeOf(end).Perm()), pathOf(end)
		} else if !path.IsAbs(e.Target) {
			e.Target = path.Join(path.Dir(name), e.Target)
		}
	}
	return e
}
