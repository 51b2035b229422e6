package orchestrator

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A volume holds a sandbox's files: a one-shot's workspace, or all the folders
// that a kept sandbox keeps. Where the box can mount, it is one tmpfs, so that
// they share one limit.
type volume struct {
	*tree.Tree
	mount   int    // a descriptor of the tmpfs, or else of the workspace
	mounted string // where, if it is in the orchestrator's own mounts
	release func()

	bytes   uint64
	entries uint32
	fixed   uint32 // inodes that are not the guest's entries
}

// keptFolders are the names of the kept folders in a volume. confine.py has them too.
var keptFolders = map[string]string{workspace.Root: "workspace", workspace.Temp: "tmp", workspace.Home: "home"}

// newVolume makes a tmpfs that is mounted nowhere yet.
func newVolume(uid int, limits *channel.Limits, fixed uint32) (*volume, error) {
	fs, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("making a workspace: %w", err)
	}
	defer closeAll(fs)
	v := &volume{bytes: limits.WorkspaceBytes, entries: limits.WorkspaceEntries, fixed: fixed}
	owner := strconv.Itoa(uid)
	for _, option := range [][2]string{
		{"size", strconv.FormatUint(v.bytes, 10)}, {"nr_inodes", fmt.Sprint(v.entries + fixed)},
		{"mode", "755"}, {"uid", owner}, {"gid", owner},
	} {
		err = errors.Join(err, unix.FsconfigSetString(fs, option[0], option[1]))
	}
	if err = errors.Join(err, unix.FsconfigCreate(fs)); err == nil {
		v.mount, err = unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_STRICTATIME)
	}
	if err != nil {
		return nil, fmt.Errorf("making a workspace: %w", err)
	}
	return v, nil
}

func makeKeptFolders(dir, uid int) (err error) {
	for root, name := range keptFolders {
		err = errors.Join(err, unix.Mkdirat(dir, name, 0), unix.Fchownat(dir, name, uid, uid, 0), unix.Fchmodat(dir, name, workspace.RootMode(root), 0))
	}
	return err
}

// track gives a volume its tree, whose roots open opens.
func (b *box) track(v *volume, spec *channel.Spec, open func(root string) (int, error)) (err error) {
	options := tree.Options{
		Roots: map[string]int{}, UID: b.guestUID, Room: workspace.Room(int64(spec.Limits.WorkspaceBytes), int(spec.Limits.WorkspaceEntries)),
	}
	roots := []string{workspace.Root}
	if spec.State != channel.State_STATE_NONE {
		roots = workspace.Roots()
		options.Watcher, options.Shared, options.Reserved = b.watcher(), spec.State == channel.State_STATE_FILES, b.keptLinks()
	}
	for _, root := range roots {
		if options.Roots[root], err = open(root); err != nil {
			for _, dir := range options.Roots {
				closeAll(dir)
			}
			return err
		}
	}
	v.Tree, err = tree.New(options)
	return err
}

// keptLinks are those of the backend's links that lie in kept folders.
func (b *box) keptLinks() map[string]string {
	links := map[string]string{}
	for link, target := range b.links {
		if workspace.IsClean(link) {
			links[link] = target
		}
	}
	return links
}

// resize sets a call's own limits. It keeps the last ones if more than that is in use.
func (v *volume) resize(limits *channel.Limits) {
	if v.mounted == "" || limits.WorkspaceBytes == v.bytes && limits.WorkspaceEntries == v.entries {
		return
	}
	const flags = unix.MS_REMOUNT | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_STRICTATIME
	options := fmt.Sprintf("size=%d,nr_inodes=%d", limits.WorkspaceBytes, limits.WorkspaceEntries+v.fixed)
	if unix.Mount("", v.mounted, "", flags, options) == nil {
		v.bytes, v.entries = limits.WorkspaceBytes, limits.WorkspaceEntries
	}
}

// fit sets a call's limits, raised to hold what is in use and so much more, but never past the sandbox's.
func (v *volume) fit(call, sandbox *channel.Limits, bytes, entries uint64) {
	if call.WorkspaceBytes >= sandbox.WorkspaceBytes && call.WorkspaceEntries >= sandbox.WorkspaceEntries {
		return
	}
	used := v.fullness()
	entries += max(used.inodes, uint64(v.fixed)) - uint64(v.fixed)
	v.resize(&channel.Limits{
		WorkspaceBytes:   max(call.WorkspaceBytes, min(used.bytes+bytes, sandbox.WorkspaceBytes)),
		WorkspaceEntries: max(call.WorkspaceEntries, uint32(min(entries, uint64(sandbox.WorkspaceEntries)))),
	})
}

// fullness is how much of a volume is in use.
type fullness struct {
	bytes, inodes         uint64
	noBytes, noMoreInodes bool
}

func (f fullness) memory() uint64 { return f.bytes + f.inodes*inodeSize }

func (v *volume) fullness() fullness {
	var fs unix.Statfs_t
	if unix.Fstatfs(v.mount, &fs) != nil {
		return fullness{}
	}
	return fullness{
		bytes: (fs.Blocks - fs.Bfree) * uint64(fs.Bsize), inodes: fs.Files - fs.Ffree,
		noBytes: fs.Blocks > 0 && fs.Bavail == 0, noMoreInodes: fs.Files > 0 && fs.Ffree == 0,
	}
}

func (v *volume) close() {
	if v.Tree != nil {
		v.Close()
	}
	closeAll(v.mount)
	if v.release != nil {
		v.release()
	}
}
