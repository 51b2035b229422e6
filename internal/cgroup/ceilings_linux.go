package cgroup

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A Ceiling is the folder of a group whose limit on memory holds for this process.
type Ceiling string

// Ceilings lists this process's group and those above it, whether or not it may change them.
func Ceilings() (all []Ceiling) {
	folders, _ := ownFolders()
	for folder := cmp.Or(folders[memory], folders[unified]); folder != ""; folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, "cgroup.procs")); err != nil {
			break
		}
		all = append(all, Ceiling(folder))
	}
	return all
}

// number reads the first of some files that there is. Anything but a number, such as "max", is no limit.
func (c Ceiling) number(files ...string) int64 {
	for _, file := range files {
		if words, err := readWords(filepath.Join(string(c), file)); err == nil && len(words) > 0 {
			if n, err := strconv.ParseInt(words[0], 10, 64); err == nil {
				return n
			}
			break
		}
	}
	return math.MaxInt64
}

// Limit returns the bytes past which the group's processes are killed or held up.
func (c Ceiling) Limit() int64 {
	return min(c.number("memory.max", "memory.limit_in_bytes"), c.number("memory.high"))
}

// Held returns the bytes that the group uses and the kernel cannot take back.
func (c Ceiling) Held() int64 {
	held := c.number("memory.current", "memory.usage_in_bytes")
	words, _ := readWords(filepath.Join(string(c), "memory.stat"))
	stat := map[string]int64{}
	for pair := range slices.Chunk(words, 2) {
		// On v1 the totals, which take in the groups beneath, come last.
		stat[strings.TrimPrefix(pair[0], "total_")], _ = strconv.ParseInt(pair[len(pair)-1], 10, 64)
	}
	return held - stat["active_file"] - stat["inactive_file"] - stat["slab_reclaimable"]
}
