//go:build linux

package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// stat returns the fields of /proc/PID/stat that follow the name, by their number in proc(5).
func stat(pid, field int) int64 {
	line, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/stat"))
	fields := strings.Fields(string(line[strings.LastIndexByte(string(line), ')')+1:]))
	if field-3 >= len(fields) {
		return 0
	}
	value, _ := strconv.ParseInt(fields[field-3], 10, 64)
	return value
}

// family returns a process and all that descend from it.
func family(root int) []int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			parent := int(stat(pid, 4))
			children[parent] = append(children[parent], pid)
		}
	}
	found := []int{root}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

// ticks returns the processor time that the processes have used.
func ticks(pids []int) (sum int64) {
	for _, pid := range pids {
		sum += stat(pid, 14) + stat(pid, 15)
	}
	return sum
}

// megabytes adds up the lines of a file in /proc/PID that begin with the prefix.
func megabytes(file, prefix string, pids ...int) (sum float64, err error) {
	for _, pid := range pids {
		text, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/", file))
		if err != nil {
			return 0, err
		}
		for line := range strings.Lines(string(text)) {
			if strings.HasPrefix(line, prefix) {
				kib, _ := strconv.ParseFloat(strings.Fields(line)[1], 64)
				sum += kib * 1024 / 1e6
			}
		}
	}
	return sum, nil
}

// private returns the memory that the processes share with no other. Pages of
// files do not count: whether another process has them mapped is chance.
func private(pids ...int) (float64, error) {
	return megabytes("smaps_rollup", "Private_Dirty:", pids...)
}
