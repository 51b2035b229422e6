package tree

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A guest's process may go on in the background, and undo each step taken in
// its workspace. So a step is tried again, within these bounds.
const (
	mostTries       = 100
	longestRemoving = 30 * time.Second
	mostAtOnce      = 1 << 18 // names of one folder
)

// insist repeats a step for as long as it finds its paths changed under it.
func insist(step func() error) error {
	for range mostTries {
		err := step()
		switch errno, _ := errors.AsType[unix.Errno](err); errno {
		case unix.EEXIST, unix.ENOENT, unix.EISDIR, unix.ENOTDIR, unix.ENOTEMPTY, unix.ELOOP:
		default:
			return err
		}
	}
	return ErrBadPath
}

// spareName returns a name that no guest can foresee.
func spareName() string { return ".sealbox-" + strconv.FormatUint(rand.Uint64(), 36) }

// RemoveAll removes a name from a folder, with all that is below it.
func RemoveAll(parent int, name string) error {
	deadline := time.Now().Add(longestRemoving)
	return insist(func() error {
		err := removeOne(parent, name)
		if errors.Is(err, unix.ENOTEMPTY) && time.Now().Before(deadline) {
			empty(parent, name, deadline)
			return removeOne(parent, name)
		}
		return err
	})
}

// removeOne removes anything but a folder that is not empty.
func removeOne(parent int, name string) error {
	err := unix.Unlinkat(parent, name, 0)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// empty removes what it can from a folder. It moves deeper folders up rather
// than descend: a descriptor for each level would let a guest use up the box's.
func empty(parent int, name string, deadline time.Time) {
	top, err := OpenFolder(parent, name)
	if err != nil {
		return
	}
	defer closeFD(top)
	for names, _ := readNames(top, mostAtOnce); len(names) > 0 && time.Now().Before(deadline); names = names[1:] {
		if removeOne(top, names[0]) == nil {
			continue
		}
		dir, err := OpenFolder(top, names[0])
		if err != nil {
			continue
		}
		children, _ := readNames(dir, mostAtOnce)
		for _, child := range children {
			if removeOne(dir, child) == nil {
				continue
			}
			if moved := spareName(); unix.Renameat(dir, child, top, moved) == nil {
				names = append(names, moved)
			}
		}
		closeFD(dir)
		_ = removeOne(top, names[0]) // or else the next try does
	}
}
