package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// Open returns a read-only copy of a mount's source that is attached nowhere.
// Its files have the owners that the user namespace idmap gives them, unless nil.
func (m Mount) Open(idmap *os.File) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, m.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, &fs.PathError{Op: "open_tree", Path: m.Source, Err: err}
	}
	tree := os.NewFile(uintptr(fd), m.Source)
	// A private mount gets none of the host's later mounts, which would be writable.
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID, Propagation: unix.MS_PRIVATE}
	if !m.Device {
		attributes.Attr_set |= unix.MOUNT_ATTR_NODEV
	}
	if idmap != nil {
		attributes.Attr_set |= unix.MOUNT_ATTR_IDMAP
		attributes.Userns_fd = uint64(idmap.Fd())
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attributes); err != nil {
		_ = tree.Close()
		return nil, &fs.PathError{Op: "mount_setattr", Path: m.Source, Err: err}
	}
	return tree, nil
}

// Build mounts the root at a folder, in a mount namespace of the caller's own.
// trees has an entry for each of p.Mounts: what Open returned, or nil for Build
// to open. Build closes them.
func (p *Plan) Build(at string, trees []*os.File) (err error) {
	for i, mount := range p.Mounts {
		if trees[i] == nil && mount.Source != "" {
			if trees[i], err = mount.Open(nil); err != nil {
				return err
			}
		}
	}
	if err := unix.Mount("sealbox", at, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=64m"); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	if err := p.fill(at); err != nil {
		return err
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, at, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("make the root read-only: %w", err)
	}
	for i, mount := range p.Mounts {
		// What hides a folder is the root's own folder of that name, which has
		// the mount points of what is to be shown in it after all.
		if mount.Source == "" {
			if trees[i], err = (Mount{Source: at + mount.Path}).Open(nil); err != nil {
				return err
			}
		}
	}
	for i, mount := range p.Mounts {
		if err := unix.MoveMount(int(trees[i].Fd()), "", unix.AT_FDCWD, at+mount.Path, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return &fs.PathError{Op: "mount", Path: mount.Path, Err: err}
		}
		_ = trees[i].Close()
	}
	return nil
}

// fill makes the links last, so that none can lead a write or a mount astray.
func (p *Plan) fill(at string) error {
	folders := map[string]bool{}
	files := p.Files
	for _, folder := range p.Folders {
		folders[folder] = true
	}
	for _, mount := range p.Mounts {
		if mount.File {
			files = append(files, File{Path: mount.Path})
		} else {
			folders[mount.Path] = true
		}
	}
	for _, file := range files {
		folders[path.Dir(file.Path)] = true
	}
	for _, link := range p.Links {
		folders[path.Dir(link.Path)] = true
	}

	for folder := range folders {
		if err := os.MkdirAll(at+folder, 0o755); err != nil {
			return err
		}
	}
	for _, file := range files {
		mode := fs.FileMode(0o644)
		if file.Program {
			mode = 0o755
		}
		if err := os.WriteFile(at+file.Path, file.Content, mode); err != nil {
			return err
		}
	}
	for _, link := range p.Links {
		if err := os.Symlink(link.Target, at+link.Path); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
