package orchestrator

import (
	"errors"
	"fmt"
	"math"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
)

// namespaces is the platform on which each sandbox has its own mounts and pids.
type namespaces struct {
	box          *box
	mountKeepDir func() error
}

func newNamespaces(b *box) *namespaces {
	return &namespaces{b, sync.OnceValue(func() error {
		return unix.Mount("tmpfs", channel.KeepDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700")
	})}
}

func (*namespaces) private() bool { return true }
func (*namespaces) start() error  { return nil }

func (n *namespaces) open(s *sandbox) (err error) {
	if !s.oneShot() {
		s.volume, err = n.newKeptVolume(s.spec)
		return err
	}
	if s.guest, err = s.zygote().oneShot(s.spec.Limits, s.withEgress()); err != nil {
		return err
	}
	s.volume, s.guest.volume = s.guest.volume, nil
	return n.box.track(s.volume, s.spec, func(string) (int, error) { return duplicate(s.volume.mount) })
}

// newKeptVolume makes one that outlives its guests. It is mounted where no
// guest sees it, since only an attached mount can be cloned for the next guest.
func (n *namespaces) newKeptVolume(spec *channel.Spec) (*volume, error) {
	b := n.box
	v, err := newVolume(b.guestUID, spec.Limits, uint32(1+len(keptFolders)+len(b.keptLinks())))
	if err != nil {
		return nil, err
	}
	v.mounted = path.Join(channel.KeepDir, b.newName())
	v.release = func() {
		_ = unix.Unmount(v.mounted, unix.MNT_DETACH)
		_ = unix.Rmdir(v.mounted)
	}
	err = errors.Join(n.mountKeepDir(), unix.Mkdir(v.mounted, 0o700), makeKeptFolders(v.mount, b.guestUID))
	if err == nil {
		err = unix.MoveMount(v.mount, "", unix.AT_FDCWD, v.mounted, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err == nil {
		err = b.track(v, spec, func(root string) (int, error) { return tree.OpenFolder(v.mount, keptFolders[root]) })
	}
	if err != nil {
		v.close()
		return nil, fmt.Errorf("keeping a workspace: %w", err)
	}
	return v, nil
}

func (*namespaces) beforeGuest(*sandbox, *channel.Limits) (*guest, error) { return nil, nil }

func (*namespaces) release(_ *zygote, idle *initProcess) {
	if idle != nil {
		idle.files, idle.inodes = 0, 0
		idle.zygote.keepIdle(idle)
	}
}

func (*namespaces) offer(g *guest) { g.init.zygote.keepWarm(g) }

func (n *namespaces) pipe() (read, write int, err error) { return pipeGivenTo(n.box.guestUID) }

// processes lists init too, as its /proc is the sandbox's.
func (*namespaces) processes(p *initProcess, look func([]string)) {
	look(processesOf(fmt.Sprintf("/proc/%d/root/proc", p.process.Pid), anyUID))
}

func (n *namespaces) sample(p *initProcess, memoryLimit uint64) (used usage) {
	n.processes(p, func(folders []string) {
		var shared sharedPages
		if memoryLimit < math.MaxUint64 { // they take time to find
			shared = findSharedPages(folders)
		}
		used = measure(folders, shared, memoryLimit)
	})
	return used
}

func (n *namespaces) cpu(p *initProcess) time.Duration { return n.sample(p, math.MaxUint64).cpu }

// signalAll goes by the folders, since their pids mean nothing in the orchestrator's namespace.
func (*namespaces) signalAll(p *initProcess, signal unix.Signal) {
	p.inspect(func(folders []string) {
		for _, folder := range folders {
			if fd, err := unix.Open(folder, unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
				_ = unix.PidfdSendSignal(fd, signal, nil, 0) // it may have ended
				closeAll(fd)
			}
		}
	})
}

func (*namespaces) killedForMemory() bool { return false }

// clear has nothing to do: the PID 1 of a namespace is gone only after all the others.
func (*namespaces) clear() bool { return true }
