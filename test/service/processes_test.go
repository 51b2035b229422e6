package service

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// status returns a field of a process's status, or "" if it is gone.
func status(pid int, field string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// number is status for a field that starts with one. Sizes are in KiB.
func number(pid int, field string) int {
	digits, _, _ := strings.Cut(status(pid, field), " ")
	n, _ := strconv.Atoi(digits)
	return n
}

func alive(pid int) bool {
	state := status(pid, "State")
	return state != "" && state[0] != 'Z'
}

// descendants lists the processes beneath one, zombies too.
func descendants(root int) []int {
	children := map[int][]int{}
	for _, folder := range testkit.Must(filepath.Glob("/proc/[0-9]*")) {
		pid := testkit.Must(strconv.Atoi(filepath.Base(folder)))
		parent := number(pid, "PPid")
		children[parent] = append(children[parent], pid)
	}
	found := children[root]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

// ancestry returns the processes that lead from a child of root to its descendant with this name.
func ancestry(t *testing.T, root int, name string) (line []int) {
	t.Helper()
	all := descendants(root)
	i := slices.IndexFunc(all, func(pid int) bool { return status(pid, "Name") == name })
	if i < 0 {
		t.Fatalf("the server has no process named %s", name)
	}
	for pid := all[i]; slices.Contains(all, pid); pid = number(pid, "PPid") {
		line = append(line, pid)
	}
	slices.Reverse(line)
	return line
}
