package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

const treePrefix = "sealbox-boxes-"

// A tree holds all of this process's boxes. It exists while there is one.
type tree struct {
	folders  map[string]string // by hierarchy
	base     map[string]int    // the same, open and locked
	vacated  string            // the v2 group that this process moved out of
	janitor  *helper
	sweeping sync.WaitGroup
	made     int // boxes, ever
	users    int
}

var (
	treeMu  sync.Mutex
	current *tree
)

// New makes an empty group for a box. It returns nil, and no error, where no
// cgroup is delegated to this process: WhyNone says why.
func New() (*Group, error) {
	group, err := newGroup()
	if errors.Is(err, errNotDelegated) {
		return nil, nil
	}
	return group, err
}

var errNotDelegated = errors.New("no cgroup is delegated")

// WhyNone says why New returns no group here, and how to change that.
func WhyNone() (cause, cure string) {
	group, err := newGroup()
	if err == nil {
		_ = group.Remove()
		return "a cgroup could not be made a moment ago", "try again"
	}
	if _, v1 := os.Stat("/sys/fs/cgroup/memory"); v1 == nil && os.Geteuid() != 0 {
		return err.Error(), "run sealbox as root, or boot with cgroup v2, which systemd can delegate to an ordinary user"
	}
	return err.Error(), "set Delegate=yes on the unit or scope that runs sealbox, or run it from a login that has `systemctl --user`"
}

func newGroup() (*Group, error) {
	treeMu.Lock()
	if current == nil {
		made, err := newTree()
		if err != nil {
			treeMu.Unlock()
			return nil, err
		}
		current = made
	}
	t := current
	t.users++
	t.made++
	name := "box-" + strconv.Itoa(t.made)
	treeMu.Unlock()

	group, err := (&Group{base: t.base, name: "."}).Child(name)
	if err != nil {
		return nil, errors.Join(err, t.release())
	}
	group.tree = t
	return group, nil
}

func newTree() (_ *tree, err error) {
	own, err := delegatedFolders()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotDelegated, err)
	}
	t := &tree{folders: map[string]string{}, base: map[string]int{}}
	if folder, ok := own[unified]; ok {
		moved, err := vacate(folder)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errNotDelegated, err)
		}
		if moved {
			t.vacated = folder
		}
	}
	defer func() {
		if err != nil {
			_ = t.remove()
		}
	}()
	name := fmt.Sprintf("%s%d-%s", treePrefix, os.Getpid(), rand.Text()[:12])
	for hierarchy, folder := range own {
		t.folders[hierarchy] = filepath.Join(folder, name)
	}
	// The janitor comes first, so that there is no moment without one.
	if t.janitor, err = startJanitor(t.vacated, slices.Collect(maps.Values(t.folders))); err != nil {
		return nil, fmt.Errorf("start the cgroup janitor: %w", err)
	}
	for hierarchy, folder := range t.folders {
		fd, err := makeLocked(folder)
		if errors.Is(err, os.ErrPermission) || errors.Is(err, unix.EROFS) {
			return nil, fmt.Errorf("%w: %w", errNotDelegated, err)
		} else if err != nil {
			return nil, err
		}
		t.base[hierarchy] = fd
	}
	if folder, ok := t.folders[unified]; ok {
		err = enableControllers(folder)
	} else {
		// A group inherits the choice to freeze at its limit instead of killing.
		err = writeFile(t.folders[memory], "memory.oom_control", "0")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotDelegated, err)
	}
	t.sweeping.Go(func() { sweep(own) })
	return t, nil
}

// makeLocked makes a folder and locks it, which tells sweep that its maker
// lives. Another server's sweep may take it between the two steps.
func makeLocked(folder string) (int, error) {
	for {
		if err := os.Mkdir(folder, 0o755); err != nil {
			return -1, err
		}
		fd, err := lock(folder, unix.LOCK_EX)
		if err == nil {
			if err = unix.Faccessat(fd, "cgroup.procs", unix.F_OK, 0); err == nil {
				return fd, nil
			}
			_ = unix.Close(fd)
		}
		if !errors.Is(err, os.ErrNotExist) {
			return -1, fmt.Errorf("lock %s: %w", folder, err)
		}
	}
}

func lock(folder string, how int) (int, error) {
	fd, err := unix.Open(folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Flock(fd, how); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (t *tree) release() error {
	treeMu.Lock()
	defer treeMu.Unlock()
	if t.users--; t.users > 0 {
		return nil
	}
	current = nil
	return t.remove()
}

func (t *tree) remove() error {
	t.sweeping.Wait()
	err := destroy(slices.Collect(maps.Values(t.folders))...)
	for _, fd := range t.base {
		_ = unix.Close(fd)
	}
	if t.janitor != nil {
		t.janitor.dismiss()
	}
	if t.vacated != "" {
		reoccupy(t.vacated)
	}
	return err
}

// Folders returns the paths of a group from New, by hierarchy.
func (g *Group) Folders() map[string]string {
	folders := map[string]string{}
	for hierarchy, folder := range g.tree.folders {
		folders[hierarchy] = filepath.Join(folder, g.name)
	}
	return folders
}

// Delegate lets an orchestrator with these host ids make children of a group
// from New. On v2 a process can be moved only within the subtree that its mover
// owns, so there Delegate returns the group to start the orchestrator in. On v1
// it returns nil: the orchestrator stays with the server, which saves a move.
func (g *Group) Delegate(uid, gid int) (leaf *os.File, err error) {
	for _, folder := range g.Folders() {
		for _, name := range []string{".", "cgroup.procs"} {
			if err := os.Chown(filepath.Join(folder, name), uid, gid); err != nil {
				return nil, err
			}
		}
	}
	folder, ok := g.Folders()[unified]
	if !ok {
		return nil, nil
	}
	if err := enableControllers(folder); err != nil {
		return nil, err
	}
	folder = filepath.Join(folder, "orchestrator")
	if err := os.Mkdir(folder, 0o755); err != nil {
		return nil, err
	}
	// Every sandbox waits on the orchestrator, so it outweighs many of them.
	if err := unlessAbsent(writeFile(folder, "cpu.weight", "1000")); err != nil {
		return nil, err
	}
	return os.Open(folder)
}
