package cgroup

import (
	"cmp"
	"errors"
	"path/filepath"
	"strconv"
)

// ShareCPU gives a group from New a part of the usual weight, and bounds it, and
// all such groups together, to so many processors. A bound of 0 is none.
func (g *Group) ShareCPU(part, most, mostOfAll float64) error {
	hierarchy := cpu
	if _, apart := g.base[cpu]; !apart {
		hierarchy = cpuacct
	}
	weigh := func() error { return g.write(hierarchy, "cpu.shares", max(int64(1024*part), 2)) }
	if g.Unified() {
		hierarchy, weigh = unified, func() error { return g.write(unified, "cpu.weight", max(int64(100*part), 1)) }
	}
	own := g.Folders()[hierarchy]
	// Without the controller the weights stay equal, but a bound must hold.
	return errors.Join(unlessAbsent(weigh()), g.boundCPU(filepath.Dir(own), mostOfAll), g.boundCPU(own, min(most, cmp.Or(mostOfAll, most))))
}

func (g *Group) boundCPU(folder string, processors float64) error {
	const period, least = 100_000, 1000 // microseconds: the kernel's usual period, and its least quota
	if processors == 0 {
		return nil
	}
	file := "cpu.cfs_quota_us"
	if g.Unified() {
		file = "cpu.max"
	}
	return writeFile(folder, file, strconv.Itoa(max(int(processors*period), least)))
}
