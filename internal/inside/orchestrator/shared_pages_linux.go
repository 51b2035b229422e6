package orchestrator

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// sharedPages are what a sandbox holds whether or not a process has them mapped:
// scratch files, memfds and System V segments. The zero value is none.
type sharedPages struct {
	bytes uint64
	files map[fileID]bool // those that were counted
}

// A fileID without an inode stands for a whole file system.
type fileID struct{ device, inode uint64 }

// findSharedPages takes the /proc folders of a sandbox that has its own mounts and IPC objects.
func findSharedPages(folders []string) sharedPages {
	s := sharedPages{files: map[fileID]bool{}}
	// Among very many descriptors the search is slow, and a deadline may be waiting.
	enough, placed := time.Now().Add(100*time.Millisecond), false
	for _, folder := range folders {
		if isInit(folder) { // which is not always in the guest's namespaces
			continue
		}
		if !placed && s.addScratch(folder+"/root") {
			s.bytes += systemVBytes(folder + "/ns/ipc")
			placed = true
		}
		s.addMemfds(folder+"/fd/", enough)
	}
	return s
}

// addScratch counts the folders that are not part of the workspace. It fails if the process has ended.
func (s *sharedPages) addScratch(root string) bool {
	var workspace, scratch unix.Stat_t
	if unix.Stat(root+channel.WorkspaceDir, &workspace) != nil {
		return false
	}
	for _, dir := range []string{channel.TempDir, channel.SharedDir, channel.HomeDir} {
		if unix.Stat(root+dir, &scratch) == nil && scratch.Dev != workspace.Dev {
			s.add(fileID{device: scratch.Dev}, bytesIn(root+dir))
		}
	}
	return true
}

func (s *sharedPages) addMemfds(descriptors string, enough time.Time) {
	dir, err := os.Open(descriptors)
	if err != nil {
		return
	}
	defer dir.Close()
	for time.Now().Before(enough) {
		names, _ := dir.Readdirnames(256)
		if len(names) == 0 {
			return
		}
		for _, name := range names {
			var file unix.Stat_t
			if target, _ := os.Readlink(descriptors + name); strings.HasPrefix(target, "/memfd:") && unix.Stat(descriptors+name, &file) == nil {
				s.add(fileID{file.Dev, file.Ino}, uint64(file.Blocks)*512)
			}
		}
	}
}

func (s *sharedPages) add(id fileID, size uint64) {
	if !s.files[id] {
		s.files[id] = true
		s.bytes += size
	}
}

// systemVBytes asks from within an IPC namespace, which this thread enters for a moment.
func systemVBytes(namespace string) uint64 {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := os.Open(ownProc + "/thread-self/ns/ipc")
	if err != nil {
		return 0
	}
	defer own.Close()
	theirs, err := os.Open(namespace)
	if err != nil {
		return 0
	}
	defer theirs.Close()
	if unix.Setns(int(theirs.Fd()), unix.CLONE_NEWIPC) != nil {
		return 0
	}
	const shmInfo = 14
	var info struct{ _, _, resident, swapped, _, _ uint64 } // in pages
	_, _, _ = unix.Syscall(unix.SYS_SHMCTL, 0, shmInfo, uintptr(unsafe.Pointer(&info)))
	if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWIPC); err != nil {
		die(fmt.Errorf("leaving a sandbox's IPC namespace: %w", err))
	}
	return (info.resident + info.swapped) * uint64(unix.Getpagesize())
}

// otherMemory is a process's proportional size, without the shared pages that it has mapped.
func (s sharedPages) otherMemory(folder string) (size uint64) {
	if len(s.files) == 0 || s.bytes == 0 {
		return proportionalSize(folder)
	}
	smaps, err := os.ReadFile(folder + "/smaps")
	if err != nil {
		return proportionalSize(folder)
	}
	counted := false
	for line := range bytes.Lines(smaps) {
		var kib uint64
		if first := line[0]; first < 'A' || first > 'Z' {
			counted = s.holdsMapping(string(line))
		} else if rest, ok := bytes.CutPrefix(line, []byte("Pss:")); ok && !counted {
			_, _ = fmt.Sscan(string(rest), &kib)
		}
		size += kib << 10
	}
	return size
}

// holdsMapping reads a line of /proc/PID/maps. A private mapping may hold copies, so it counts as the process's.
func (s sharedPages) holdsMapping(line string) bool {
	var addresses, mode, offset, name string
	var major, minor uint32
	var inode uint64
	_, _ = fmt.Sscanf(line, "%s %s %s %x:%x %d %s", &addresses, &mode, &offset, &major, &minor, &inode, &name)
	device := unix.Mkdev(major, minor)
	return strings.HasSuffix(mode, "s") && (strings.HasPrefix(name, "/SYSV") || s.files[fileID{device, inode}] || s.files[fileID{device: device}])
}
