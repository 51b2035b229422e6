package orchestrator

import (
	"errors"
	"fmt"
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

	bare      *zygote
	preloaded atomic.Pointer[zygote] // nil until it is warm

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

// startZygotes returns the runner's bundle, if that was compiled.
func (b *box) startZygotes(bundle []byte) (compiled []byte, err error) {
	if b.bare, err = startZygote(b, bundle, nil); err != nil {
		return nil, err
	}
	// Both start now, as each copies the mounts, which will come to hold workspaces.
	var preloading *zygote
	if len(b.setup.Preload) > 0 {
		if preloading, err = startZygote(b, bundle, b.setup.Preload); err != nil {
			return nil, err
		}
	}
	if compiled, err = b.bare.await(); err != nil || preloading == nil {
		return compiled, err
	}
	adopt := func() {
		// If its libraries will not load, the bare zygote gives the same results.
		if _, err := preloading.await(); err == nil {
			preloading.refill()
			b.preloaded.Store(preloading)
		}
	}
	if b.platform.private() {
		go adopt()
	} else {
		// It shares its folders with guests, so none may run while it loads.
		adopt()
	}
	return compiled, nil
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

func (b *box) zygote(preloaded bool) *zygote {
	if z := b.preloaded.Load(); preloaded && z != nil {
		return z
	}
	return b.bare
}

// newName returns a name that nothing else in this box has had.
func (b *box) newName() string {
	return fmt.Sprint("s", b.lastName.Add(1))
}
