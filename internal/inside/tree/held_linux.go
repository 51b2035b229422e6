package tree

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// longestInspection bounds the look at a sandbox's processes, whose descriptors a guest can multiply.
const longestInspection = 2 * time.Second

// heldBy finds the files that processes could write with no event and no change
// of time: those that are mapped (true), and those that could be (false).
// Processes are given by their folders in /proc.
func (t *Tree) heldBy(processes []string) (held map[fileID]bool, complete bool) {
	held = map[fileID]bool{}
	devices := map[uint64]bool{}
	for root := range t.Roots {
		devices[t.nodes[root].inode.id.device] = true
	}
	deadline := time.Now().Add(longestInspection)
	for _, process := range processes {
		err := errors.Join(openFiles(process, devices, held), mappedFiles(process, devices, held))
		ended := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
		if err != nil && !ended || time.Now().After(deadline) {
			return held, false
		}
	}
	return held, len(processes) > 0
}

func openFiles(process string, devices map[uint64]bool, held map[fileID]bool) error {
	descriptors, err := os.ReadDir(process + "/fd")
	for _, descriptor := range descriptors {
		var stat unix.Stat_t
		if unix.Stat(process+"/fd/"+descriptor.Name(), &stat) != nil || !devices[stat.Dev] {
			continue
		}
		info, _ := os.ReadFile(process + "/fdinfo/" + descriptor.Name())
		_, rest, _ := strings.Cut(string(info), "flags:")
		flags := unix.O_RDWR // if they cannot be read
		_, _ = fmt.Sscanf(rest, "%o", &flags)
		if id := (fileID{stat.Dev, stat.Ino}); flags&unix.O_ACCMODE == unix.O_RDWR && !held[id] {
			held[id] = false
		}
	}
	return err
}

func mappedFiles(process string, devices map[uint64]bool, held map[fileID]bool) error {
	maps, err := os.Open(process + "/maps")
	if err != nil {
		return err
	}
	defer maps.Close()
	lines := bufio.NewScanner(maps)
	for lines.Scan() {
		// A line is "RANGE rw-s OFFSET MAJOR:MINOR INODE PATH", where s means shared.
		_, rest, _ := strings.Cut(lines.Text(), " ")
		if len(rest) < 4 || rest[1] != 'w' || rest[3] != 's' {
			continue
		}
		var offset, number uint64
		var major, minor uint32
		if _, err := fmt.Sscanf(rest[4:], "%x %x:%x %d", &offset, &major, &minor, &number); err != nil {
			return err
		}
		if device := unix.Mkdev(major, minor); devices[device] {
			held[fileID{device, number}] = true
		}
	}
	return lines.Err()
}
