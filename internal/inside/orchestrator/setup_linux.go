package orchestrator

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
)

// box is what all of an orchestrator's sandboxes share.
type box struct {
	session   *channel.Session
	sandboxes map[uint64]*sandbox // for dispatch alone
	open      sync.Map            // each *sandbox until it is torn down, by its id
	processes sync.Map            // each *process that runs, by its stream

	setup    *channel.Setup
	guestUID int
	platform platform
	group    *cgroup.Group // nil if the box has none

	bare         *zygote
	preloaded    sync.Map // each other *zygote once it is warm, by its channel.Zygote
	warmStandard func()

	links         map[string]string // the backend's, to an environment that lies below a scratch folder
	watcher       func() *tree.Watcher
	watchEachFile bool // see tree.Watcher

	handing  sync.Mutex // held while a socket is handed over
	lastName atomic.Uint64
}

// setUp starts the zygotes, and has a first guest probe the walls.
func (b *box) setUp(r request) (*channel.Ready, error) {
	setup := r.Request.GetSetup()
	if setup.Limits == nil || len(setup.Runner.GetArgv()) == 0 {
		return nil, errors.New("the box was given no limits or no runner")
	}
	b.setup, b.guestUID, b.group = setup, int(setup.GuestUid), cgroup.Inherited()
	b.links = scratchLinks()
	b.watcher = sync.OnceValue(func() *tree.Watcher {
		w := tree.NewWatcher(ownProc)
		w.EachFile = b.watchEachFile
		return w
	})
	ready := new(channel.Ready)
	bundle := make([]byte, 0, min(setup.Runner.BundleSize, channel.MaxBundle))
	err := r.ReceiveContent(int64(setup.Runner.BundleSize), func(data []byte) { bundle = append(bundle, data...) })
	if err != nil {
		return nil, err
	}
	if b.platform, err = newPlatform(b); err != nil {
		return nil, err
	}
	compiled, err := b.startZygotes(bundle)
	if err != nil {
		return nil, err
	}
	if _, err := r.Write(compiled); err != nil {
		return nil, err
	}
	if err := b.platform.start(); err != nil {
		return nil, err
	}
	if ready.Walls, err = b.probe(); err != nil {
		return nil, err
	}
	return ready, nil
}

// startZygotes returns the runner's bundle, if the bare zygote has compiled that.
func (b *box) startZygotes(content []byte) (compiled []byte, err error) {
	fd, err := memoryFile("bundle", bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	bundle := os.NewFile(uintptr(fd), "bundle")
	defer bundle.Close()
	if b.bare, err = startZygote(b, fd); err != nil {
		return nil, err
	}
	// Kept sandboxes come from the zygote with libraries, if the box has one.
	if err := b.bare.load(nil, len(b.setup.Libraries) == 0); err != nil {
		return nil, err
	}
	if err := b.startPreloading(fd); err != nil || !b.setup.Runner.Compiles {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(bundle, 0, channel.MaxBundle))
}

// startPreloading starts the other zygotes now, as each copies the mounts, which will come to hold workspaces.
func (b *box) startPreloading(bundle int) error {
	b.warmStandard = func() {}
	if len(b.setup.Standard) > 0 && b.platform.private() {
		z, err := startZygote(b, bundle)
		if err != nil {
			return err
		}
		// Most boxes run no grading, so this zygote imports its modules only when one first asks for it.
		b.warmStandard = sync.OnceFunc(func() { go b.preload(z, channel.Zygote_ZYGOTE_STANDARD, b.setup.Standard) })
	}
	if len(b.setup.Libraries) == 0 {
		return nil
	}
	z, err := startZygote(b, bundle)
	if err != nil {
		return err
	}
	if b.platform.private() {
		go b.preload(z, channel.Zygote_ZYGOTE_LIBRARIES, b.setup.Libraries)
	} else {
		// It shares its folders with guests, so none may run while it loads.
		b.preload(z, channel.Zygote_ZYGOTE_LIBRARIES, b.setup.Libraries)
	}
	return nil
}

func (b *box) preload(z *zygote, kind channel.Zygote, modules []string) {
	// If its modules will not load, the bare zygote gives the same results.
	if z.load(modules, kind == channel.Zygote_ZYGOTE_LIBRARIES) == nil {
		z.refill()
		b.preloaded.Store(kind, z)
	}
}

func (b *box) probe() ([]string, error) {
	g, err := b.bare.spawn(nil, spawning{probe: true, limits: b.setup.Limits})
	if err != nil {
		return nil, err
	}
	walls := strings.Fields(g.greeting)
	b.platform.offer(g)
	if b.group != nil {
		return append(walls, channel.LimitMemoryCgroup, channel.LimitProcessesCgroup), nil
	}
	return append(walls, channel.LimitMemoryWatchdog, channel.LimitProcessesRlimit), nil
}

func (b *box) zygote(kind channel.Zygote) *zygote {
	if z, ok := b.preloaded.Load(kind); ok {
		return z.(*zygote)
	}
	if kind == channel.Zygote_ZYGOTE_STANDARD {
		b.warmStandard()
	}
	return b.bare
}

// newName returns a name that nothing else in this box has had.
func (b *box) newName() string {
	return fmt.Sprint("s", b.lastName.Add(1))
}
