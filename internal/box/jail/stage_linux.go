package jail

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
	"github.com/sealbox-dev/sealbox/internal/channel"
)

// Root is where Enter builds the box's root. Any folder would do that every
// host has and that the stage can do without.
const Root = "/dev/shm"

// A Stage is the process that Start made, seen from within.
type Stage struct {
	Note    []byte
	Cgroups map[string]int // descriptors for cgroup.Pass

	order *order
}

// A Step is a part of setting a box up.
type Step struct {
	Name string
	Do   func(*Stage) error
}

// Enter builds the planned root at Root, takes the role's own steps and tells
// the server that the box is ready. If a step fails it says so, and exits.
func Enter(more ...Step) *Stage {
	stage := new(Stage)
	steps := []Step{
		{"read its orders", (*Stage).read},
		{"probe its namespaces", (*Stage).probeNamespaces},
		{"part its mounts from the host's", (*Stage).partMounts},
		{"probe its user", (*Stage).probeUser},
		{"take its name", func(*Stage) error { return unix.Sethostname([]byte(rootfs.Hostname)) }},
		{"open its cgroup", (*Stage).openCgroups},
		{"wait to be moved to its cgroup", (*Stage).hold},
		{"stand before the server when memory runs out", (*Stage).raiseOOMScore},
		{"build its root", (*Stage).buildRoot},
	}
	for _, step := range append(steps, more...) {
		if err := step.Do(stage); err != nil {
			_, _ = unix.Write(statusFD, fmt.Appendf(nil, "the box could not %s: %v", step.Name, err))
			os.Exit(1)
		}
	}
	// This fails if the server died before the kernel was told to watch for that.
	if _, err := unix.Write(statusFD, []byte(statusReady)); err != nil {
		os.Exit(1)
	}
	for fd := orderFD + 1; fd <= lastHeldFD; fd++ {
		if fd != channel.HandoverFD || !stage.order.Handover {
			_ = unix.Dup3(orderFD, fd, unix.O_CLOEXEC)
		}
	}
	_ = unix.Ftruncate(orderFD, 0)
	stage.order = nil
	return stage
}

// raiseOOMScore has the kernel end a box sooner than the server. A guest's score is higher still.
func (*Stage) raiseOOMScore() error {
	const file, step = "/proc/self/oom_score_adj", 500
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	score, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return os.WriteFile(file, fmt.Append(nil, min(max(score, 0)+step, 1000)), 0)
}

func (s *Stage) read() (err error) {
	unix.Umask(0o022)
	os.Clearenv()
	// The server may itself have been handed descriptors that stay open on exec.
	if err := unix.CloseRange(3, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return explainRefusal(err)
	}
	if s.order, err = readOrder(); err != nil {
		return err
	}
	s.Note = s.order.Note
	return nil
}

func (s *Stage) probeNamespaces() error {
	own, err := ownNamespaces()
	for kind, id := range own {
		if id == s.order.Namespaces[kind] {
			return fmt.Errorf("it shares the server's %s namespace", kind)
		}
	}
	return err
}

// partMounts is the first use of a capability, which AppArmor may refuse.
func (s *Stage) partMounts() error {
	return explainRefusal(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
}

// probeUser refuses a box whose root is the host's, as that uid can change the
// kernel's settings through /proc without any capability.
func (s *Stage) probeUser() error {
	var status unix.Stat_t
	if err := unix.Stat("/proc/version", &status); err != nil {
		return err
	}
	if status.Uid == 0 {
		return errors.New("this user namespace has no uid but the host's root: run sealbox outside it, or map 65,536 ids into it")
	}
	return nil
}

// openCgroups takes mounts of their own, from which ".." leads nowhere.
func (s *Stage) openCgroups() (err error) {
	s.Cgroups = map[string]int{}
	for hierarchy, folder := range s.order.Cgroups {
		if s.Cgroups[hierarchy], err = unix.OpenTree(unix.AT_FDCWD, folder, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err != nil {
			return fmt.Errorf("%s: %w", folder, err)
		}
	}
	return nil
}

func (s *Stage) hold() error {
	if !s.order.Hold {
		return nil
	}
	_, err := os.Stdin.Read(make([]byte, 1))
	return err
}

func (s *Stage) buildRoot() error {
	trees := make([]*os.File, len(s.order.Plan.Mounts))
	for i, fd := range s.order.Trees {
		trees[i] = os.NewFile(uintptr(fd), "tree")
	}
	err := s.order.Plan.Build(Root, trees)
	if errors.Is(err, unix.ENOSYS) {
		return explainRefusal(err)
	} else if errors.Is(err, unix.EACCES) {
		return fmt.Errorf("%w: move the environment to a folder that every user may enter", err)
	} else if err != nil {
		return err
	}
	for _, mount := range append(s.order.Plan.Mounts, rootfs.Mount{Path: "/"}) {
		var status unix.Statfs_t
		if err := unix.Statfs(Root+mount.Path, &status); err != nil {
			return err
		}
		if status.Flags&unix.ST_RDONLY == 0 {
			return fmt.Errorf("%s can be written", mount.Path)
		}
	}
	return nil
}

// MountProc mounts the /proc of the jail's own PID namespace on a folder.
func MountProc(at string) error {
	err := unix.Mount("proc", at, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	if errors.Is(err, unix.EPERM) {
		return errors.New("a user namespace may not mount /proc while parts of it are covered: " + dockerCure +
			", or remove ProtectKernelTunables, ProtectKernelLogs, ProtectHostname and ProcSubset from the systemd unit")
	}
	return err
}
