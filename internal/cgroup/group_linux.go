package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// The names of hierarchies. Under v2 there is only unified.
const (
	unified = "unified"
	memory  = "memory"
	pids    = "pids"
	cpuacct = "cpuacct"
	cpu     = "cpu" // optional, and left out where it is mounted with cpuacct
)

const maxProcesses = 1 << 22 // the most that pids.max takes

// ErrInUse means that a group already uses more memory than the limit asked for.
var ErrInUse = errors.New("more memory is in use than the new limit")

// Group is a cgroup, in every hierarchy that matters. It is safe for concurrent
// use, and keeps a descriptor for each counter that has been read.
type Group struct {
	base map[string]int // a folder for each hierarchy; not the group's to close
	name string         // relative to base
	tree *tree          // set if the group came from New

	mu          sync.Mutex
	counters    map[string]int // open files, by name
	memoryBytes int64          // 0 until set
	processes   int
	removed     bool
}

var inherited *Group

// Pass makes a group the one that Inherited returns. A backend calls it in the
// orchestrator's process, with a descriptor for each of [Group.Folders].
func Pass(folders map[string]int) {
	for _, fd := range folders {
		unix.CloseOnExec(fd)
	}
	if len(folders) > 0 {
		inherited = &Group{base: folders, name: "."}
	}
}

// Inherited returns the box's group, or nil if its backend passed none.
func Inherited() *Group { return inherited }

// Child makes an empty group beneath g, without limits.
func (g *Group) Child(name string) (*Group, error) {
	child := &Group{base: g.base, name: path.Join(g.name, name)}
	var made []int
	for _, folder := range g.base {
		if err := unix.Mkdirat(folder, child.name, 0o755); err != nil {
			for _, folder := range made {
				_ = unix.Unlinkat(folder, child.name, unix.AT_REMOVEDIR)
			}
			return nil, &fs.PathError{Op: "make cgroup", Path: child.name, Err: err}
		}
		made = append(made, folder)
	}
	return child, nil
}

// Add moves a process into g. What it has already allocated stays charged to
// the group that it came from.
func (g *Group) Add(pid int) error {
	for hierarchy := range g.base {
		if err := g.write(hierarchy, "cgroup.procs", int64(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Admit is Add for a process with one thread that will help: it must write "0"
// to each descriptor returned, which the caller closes. On v1 that spares the
// kernel a lock on all forks, which takes it some 15 ms to get.
func (g *Group) Admit(pid int) (fds []int, err error) {
	if g.Unified() {
		return nil, g.Add(pid)
	}
	for hierarchy := range g.base {
		fd, err := g.open(hierarchy, "tasks", unix.O_WRONLY)
		if err != nil {
			return fds, err
		}
		fds = append(fds, fd)
	}
	return fds, nil
}

// SetLimits bounds g's memory, which may not swap, and its processes and
// threads. It costs nothing for a limit that is unchanged.
func (g *Group) SetLimits(memoryBytes int64, processes int) error {
	if memoryBytes <= 0 || processes <= 0 {
		return fmt.Errorf("cgroup limits must be positive, not %d bytes and %d processes", memoryBytes, processes)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if processes != g.processes {
		if err := g.write(pids, "pids.max", int64(min(processes, maxProcesses))); err != nil {
			return err
		}
		g.processes = processes
	}
	if memoryBytes != g.memoryBytes {
		if err := g.limitMemory(memoryBytes); errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("%w: %w", ErrInUse, err)
		} else if err != nil {
			return err
		}
		g.memoryBytes = memoryBytes
	}
	return nil
}

func (g *Group) limitMemory(limit int64) error {
	first := g.memoryBytes == 0
	if g.Unified() {
		if first {
			if err := unlessAbsent(g.write(memory, "memory.swap.max", 0)); err != nil {
				return err
			}
		}
		if first || limit < g.memoryBytes {
			if err := g.shrinkTo(limit); err != nil {
				return err
			}
		}
		return g.write(memory, "memory.max", limit)
	}
	if first {
		// This holds where the kernel does not count swap.
		if err := unlessAbsent(g.write(memory, "memory.swappiness", 0)); err != nil {
			return err
		}
	}
	// The limit on memory and swap together may never be the lower of the two.
	raising := !first && limit > g.memoryBytes
	if raising {
		if err := unlessAbsent(g.write(memory, "memory.memsw.limit_in_bytes", limit)); err != nil {
			return err
		}
	}
	if err := g.write(memory, "memory.limit_in_bytes", limit); err != nil || raising {
		return err
	}
	return unlessAbsent(g.write(memory, "memory.memsw.limit_in_bytes", limit))
}

// CPU returns the processor time that g's processes have used, dead ones too.
func (g *Group) CPU() (time.Duration, error) {
	if g.Unified() {
		n, err := g.count(cpuacct, "cpu.stat", "usage_usec ")
		return time.Duration(n) * time.Microsecond, err
	}
	n, err := g.count(cpuacct, "cpuacct.usage", "")
	return time.Duration(n), err
}

// OOMKills counts g's processes that the kernel has killed for memory.
func (g *Group) OOMKills() (uint64, error) {
	if g.Unified() {
		return g.count(memory, "memory.events", "oom_kill ")
	}
	return g.count(memory, "memory.oom_control", "oom_kill ")
}

// LimitReached rises whenever g runs into its own limit on memory. A kill without that came of a limit above it.
func (g *Group) LimitReached() uint64 {
	if g.Unified() {
		n, _ := g.count(memory, "memory.events", "oom ")
		return n
	}
	alone, _ := g.count(memory, "memory.failcnt", "")
	withSwap, _ := g.count(memory, "memory.memsw.failcnt", "")
	return alone + withSwap
}

// ForksRefused counts the processes and threads that g's limit has refused.
func (g *Group) ForksRefused() (uint64, error) {
	return g.count(pids, "pids.events", "max ")
}

// Used returns the memory that g uses now, with its share of the page cache.
func (g *Group) Used() (int64, error) {
	file := "memory.usage_in_bytes"
	if g.Unified() {
		file = "memory.current"
	}
	n, err := g.count(memory, file, "")
	return int64(n), err
}

// Shared returns how much of that is tmpfs files and shared memory.
func (g *Group) Shared() (uint64, error) {
	return g.count(memory, "memory.stat", "shmem ")
}

// Peak returns the most memory that g has ever used, or 0 before Linux 5.19 on v2.
func (g *Group) Peak() (int64, error) {
	file := "memory.max_usage_in_bytes"
	if g.Unified() {
		file = "memory.peak"
	}
	n, err := g.count(memory, file, "")
	return int64(n), unlessAbsent(err)
}

// Remove deletes g, once its processes have ended. A group from New takes all
// beneath it along, and kills what still runs there.
func (g *Group) Remove() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.removed {
		return nil
	}
	g.removed = true
	for _, fd := range g.counters {
		_ = unix.Close(fd)
	}
	if g.tree != nil {
		err := destroy(slices.Collect(maps.Values(g.Folders()))...)
		return errors.Join(err, g.tree.release())
	}
	var errs []error
	for _, folder := range g.base {
		err := whileBusy(func() error { return unix.Unlinkat(folder, g.name, unix.AT_REMOVEDIR) })
		if unlessAbsent(err) != nil {
			errs = append(errs, &fs.PathError{Op: "remove cgroup", Path: g.name, Err: err})
		}
	}
	return errors.Join(errs...)
}

// Unified reports whether g is on cgroup v2.
func (g *Group) Unified() bool {
	_, ok := g.base[unified]
	return ok
}

func (g *Group) open(hierarchy, file string, flags int) (int, error) {
	if g.Unified() {
		hierarchy = unified
	}
	name := g.name + "/" + file
	fd, err := unix.Openat(g.base[hierarchy], name, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open cgroup file", Path: name, Err: err}
	}
	return fd, nil
}

func (g *Group) write(hierarchy, file string, value int64) error {
	fd, err := g.open(hierarchy, file, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	for {
		// Setting a memory limit gives up on any signal, the runtime's own too.
		_, err = unix.Write(fd, strconv.AppendInt(nil, value, 10))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "write cgroup file", Path: g.name + "/" + file, Err: err}
		}
	}
}

// count reads the number on the line of a file that starts with key.
func (g *Group) count(hierarchy, file, key string) (uint64, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.countLocked(hierarchy, file, key)
}

func (g *Group) countLocked(hierarchy, file, key string) (uint64, error) {
	if g.removed {
		return 0, fs.ErrClosed
	}
	fd, ok := g.counters[file]
	if !ok {
		var err error
		if fd, err = g.open(hierarchy, file, unix.O_RDONLY); err != nil {
			return 0, err
		}
		if g.counters == nil {
			g.counters = map[string]int{}
		}
		g.counters[file] = fd
	}
	var buffer [1024]byte
	n, err := unix.Pread(fd, buffer[:], 0)
	if err != nil {
		return 0, &fs.PathError{Op: "read cgroup file", Path: g.name + "/" + file, Err: err}
	}
	for line := range bytes.Lines(buffer[:n]) {
		if value, ok := bytes.CutPrefix(line, []byte(key)); ok {
			return strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 63)
		}
	}
	return 0, fmt.Errorf("cgroup file %s has no %q line", file, key)
}

// whileBusy retries for two seconds: a dying process holds its group a moment.
func whileBusy(try func() error) error {
	deadline := time.Now().Add(2 * time.Second)
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := try()
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
