package cgroup

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"
)

// shrinkTo does for a v2 group what v1 does before it takes a lower limit: it has the kernel
// free what it can, and fails with EBUSY if the rest does not fit. memory.max would kill instead.
func (g *Group) shrinkTo(limit int64) error {
	fits := func() error {
		used, err := g.countLocked(memory, "memory.current", "")
		if err == nil && int64(used) > limit {
			return unix.EBUSY
		}
		return err
	}
	if err := fits(); !errors.Is(err, unix.EBUSY) {
		return err
	}
	if err := errors.Join(g.write(memory, "memory.high", limit), g.write(memory, "memory.high", math.MaxInt64)); err != nil {
		return err
	}
	return fits()
}
