package machine

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/cgroup"
)

// Memory returns the bytes that this process and its children can have: the lesser of the RAM and their cgroups' limits.
func Memory() int64 {
	total := readMemoryInfo().sum("MemTotal")
	for _, ceiling := range ceilings() {
		total = min(total, ceiling.Limit())
	}
	return total
}

// FreeMemory returns how many more they can take now, given all else that runs here. They hold so much already.
func FreeMemory(held int64) int64 {
	// Other programs can be swapped out to make room. Sandboxes cannot.
	info := readMemoryInfo()
	free := info.sum("MemAvailable") + min(info.sum("SwapFree"), max(info.sum("AnonPages", "Shmem")-held, 0))
	for _, ceiling := range ceilings() {
		free = min(free, ceiling.Limit()-ceiling.Held())
	}
	return free
}

// ceilings are those of the process's cgroups that had a limit below the RAM when it first looked.
var ceilings = sync.OnceValue(func() []cgroup.Ceiling {
	ram := readMemoryInfo().sum("MemTotal")
	return slices.DeleteFunc(cgroup.Ceilings(), func(c cgroup.Ceiling) bool { return c.Limit() >= ram })
})

// memoryInfo is /proc/meminfo, with a line break before each line.
type memoryInfo []byte

func readMemoryInfo() memoryInfo {
	text, _ := os.ReadFile("/proc/meminfo")
	return append([]byte("\n"), text...)
}

// sum adds up some lines, in bytes.
func (info memoryInfo) sum(names ...string) (total int64) {
	for _, name := range names {
		var kib int64
		_, rest, _ := bytes.Cut(info, []byte("\n"+name+":"))
		_, _ = fmt.Fscan(bytes.NewReader(rest), &kib)
		total += kib << 10
	}
	return total
}

// Disk returns the bytes that are in use on a folder's file system, and those that this user can still write.
func Disk(folder string) (used, free int64, err error) {
	var fs unix.Statfs_t
	err = unix.Statfs(folder, &fs)
	return int64(fs.Blocks-fs.Bfree) * fs.Frsize, int64(fs.Bavail) * fs.Frsize, err
}
