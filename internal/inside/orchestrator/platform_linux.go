package orchestrator

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// A platform is how a box keeps its sandboxes apart and watches them. There are
// three: namespaces, gVisor and a plain Pod. Nothing else asks which one it is.
type platform interface {
	// private reports whether each guest has its own mounts. Otherwise the box
	// holds one sandbox at a time, and nothing else may run beside it.
	private() bool
	// start is called when the bare zygote is warm and has forked nothing.
	start() error

	// open gives a sandbox its volume.
	open(*sandbox) error
	// beforeGuest readies a sandbox for its next guest. It returns one that was forked ahead, or nil.
	beforeGuest(*sandbox, *channel.Limits) (*guest, error)
	// release follows the closing of a sandbox's volume. It takes the sandbox's idle init, or nil.
	release(z *zygote, idle *initProcess)
	// offer takes a one-shot guest that has had no call.
	offer(*guest)
	// pipe makes one that a guest can open again, as /dev/stdout for example.
	pipe() (read, write int, err error)

	// processes calls look with the /proc folders of a sandbox's processes, which it may then read.
	processes(p *initProcess, look func(folders []string))
	// sample measures a sandbox that has no cgroup. Memory may be overstated unless it is above the limit.
	sample(p *initProcess, memoryLimit uint64) usage
	// cpu is the part of sample that a call needs as it starts.
	cpu(*initProcess) time.Duration
	// signalAll signals every process of a sandbox but its init.
	signalAll(*initProcess, unix.Signal)
	// killedForMemory reports whether the box's own limit has ended a process since it was last asked.
	killedForMemory() bool
	// clear removes what a dead init has left. It is called until it reports that all is gone.
	clear() bool
}

func newPlatform(b *box) (platform, error) {
	if slices.Contains(b.setup.Walls, channel.WallMount) {
		return newNamespaces(b), nil
	}
	places := &sharedPlaces{box: b, mounted: map[string]bool{}}
	err := places.renewScratch(b.setup.Limits.WorkspaceBytes)
	if slices.Contains(b.setup.Walls, channel.WallPID) {
		return &gVisor{sharedPlaces: places}, err
	}
	return &pod{sharedPlaces: places}, err
}
