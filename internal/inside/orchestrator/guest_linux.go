package orchestrator

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// guest is a confined interpreter, with the orchestrator's ends of its pipes.
type guest struct {
	init     *initProcess
	greeting string // what it sent once confined, before it had any code

	streams [3]int // by channel.Pipe
	call    int
	answers int // to its calls of tools
	marker  int // in a memory sandbox
	calls   uint32

	hasProcesses bool // some were started beside it, and they or their children may still run
	replaced     bool // it is new, and no call has been told of that

	volume *volume // a one-shot's, until its sandbox takes it
	egress *egress // nil if it has no way out
}

// spawning describes a guest to fork.
type spawning struct {
	cells  bool
	probe  bool
	user   bool // as Spec.user_home
	limits *channel.Limits
	volume *volume  // a kept one, or nil
	egress *sandbox // whose way out it gets, or nil
}

// spawn has an idle init fork a guest. If that is nil or will not, a new init does.
func (z *zygote) spawn(idle *initProcess, want spawning) (*guest, error) {
	if idle != nil {
		if g, err := idle.spawn(want); err == nil {
			return g, nil
		}
	}
	fresh, err := z.newInit()
	if err != nil {
		return nil, err
	}
	return fresh.spawn(want)
}

// spawn forks a guest, and waits until it is confined. If that fails, init is ended.
func (p *initProcess) spawn(want spawning) (*guest, error) {
	g := &guest{init: p}
	err := g.fork(want)
	if err == nil {
		err = g.awaitGreeting()
	}
	if err == nil && g.egress != nil {
		err = g.egress.start()
	}
	if err != nil {
		g.discard()
		return nil, err
	}
	return g, nil
}

func (g *guest) fork(want spawning) error {
	b := g.init.zygote.box
	var theirs []int
	defer func() { closeAll(theirs...) }()
	// In the order that init.py expects.
	for _, ours := range []*int{&g.streams[0], &g.streams[1], &g.call, &g.streams[2]} {
		fd, err := g.pipe(ours)
		if err != nil {
			return err
		}
		theirs = append(theirs, fd)
	}
	mount, err := g.workspaceMount(want)
	if err != nil {
		return err
	}
	theirs = append(theirs, mount)
	answers, err := g.pipe(&g.answers)
	if err != nil {
		return err
	}
	theirs = append(theirs, answers)
	kind := byte(forkScript)
	if want.cells {
		fd, err := g.pipe(&g.marker)
		if err != nil {
			return err
		}
		kind, theirs = forkCells, append(theirs, fd)
		g.init.processes = want.limits.Processes
	}
	if want.egress != nil {
		g.egress = &egress{sandbox: want.egress}
		fd, err := g.egress.order()
		if err != nil {
			return err
		}
		theirs = append(theirs, fd)
	}
	if g.init.group != nil {
		// A call's own limits come with the call. These only have to let a guest start.
		if err := g.init.limit(b.setup.Limits); err != nil {
			return err
		}
	}
	fork := order{Kind: kind, Flags: flagsOf(want), Number: g.init.rlimit(want.limits), ScratchBytes: want.limits.WorkspaceBytes}
	if err := g.init.command(fork, theirs...); err != nil {
		// Init may have left the reason before it ended.
		if _, why := g.init.next(); why != nil {
			return why
		}
		return fmt.Errorf("asking init for a guest: %w", err)
	}
	return nil
}

func flagsOf(want spawning) (flags byte) {
	if want.probe {
		flags |= flagProbe
	}
	if want.volume != nil {
		flags |= flagKept
	}
	if want.user {
		flags |= flagUserHome
	}
	if want.egress != nil {
		flags |= flagNetwork
	}
	return flags
}

// pipe makes a pipe, keeps one end in ours, and returns the guest's.
func (g *guest) pipe(ours *int) (theirs int, err error) {
	newPipe := plainPipe
	if ours == &g.streams[0] || ours == &g.streams[1] {
		newPipe = g.init.platform().pipe
	}
	if *ours, theirs, err = newPipe(); err != nil {
		return 0, err
	}
	if ours == &g.call || ours == &g.answers {
		*ours, theirs = theirs, *ours
	} else {
		err = g.init.poller.add(*ours, unix.EPOLLIN)
	}
	if _, set := unix.FcntlInt(uintptr(*ours), unix.F_SETFL, unix.O_NONBLOCK); err != nil || set != nil {
		closeAll(theirs)
		return 0, errors.Join(err, set)
	}
	return theirs, nil
}

// workspaceMount returns a detached mount for the guest to attach. Where guests attach none
// it returns a filler, so that the descriptors after it have the same numbers everywhere.
func (g *guest) workspaceMount(want spawning) (int, error) {
	if !g.init.platform().private() {
		return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	if want.volume != nil {
		return unix.OpenTree(want.volume.mount, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	}
	var err error
	if g.volume, err = newVolume(g.init.zygote.box.guestUID, want.limits, 1); err != nil {
		return 0, err
	}
	return duplicate(g.volume.mount)
}

func (g *guest) awaitGreeting() error {
	g.init.poller.until(time.Now().Add(time.Minute))
	for len(g.init.poller.wait()) > 0 {
		message, err := g.init.next()
		switch {
		case err != nil:
			return err
		case len(message) > 0 && message[0] == 'R':
			g.greeting = string(message[1:])
			return nil
		case len(message) > 0:
			return errors.New("a guest died as it was being confined")
		}
		// Nothing but a failure writes to its pipes this early.
		said := make([]byte, 500)
		if n, _ := unix.Read(g.streams[channel.Pipe_PIPE_STDERR], said); n > 0 {
			return fmt.Errorf("a guest failed as it was being confined: %q", said[:n])
		}
	}
	return errors.New("a guest took too long to be confined")
}

// replace has init fork a new interpreter, in the place of one whose ending it has reported.
func (g *guest) replace(limits *channel.Limits) error {
	p := g.init
	if err := g.dropUnreadCall(); err != nil {
		return err
	}
	if err := p.command(order{Kind: newCells, Number: p.rlimit(limits), ScratchBytes: limits.WorkspaceBytes}); err != nil {
		return err
	}
	for late := time.Now().Add(time.Minute); time.Now().Before(late); time.Sleep(time.Millisecond) {
		if message, err := p.next(); err != nil || len(message) > 0 && message[0] != 'R' {
			return errors.Join(err, errStateLost)
		} else if len(message) > 0 {
			empty(g.streams[channel.Pipe_PIPE_REPORT])
			empty(g.marker)
			g.calls, p.processes = 0, limits.Processes
			return nil
		}
	}
	return errStateLost
}

// dropUnreadCall leaves nothing of a lost call for the next interpreter to read.
func (g *guest) dropUnreadCall() error {
	fd, err := unix.Open(fmt.Sprint(ownProc, "/self/fd/", g.call), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		empty(fd)
		closeAll(fd)
	}
	return err
}

func empty(pipe int) { _, _ = unix.Read(pipe, make([]byte, pipeMost)) }

// disturbed reports whether a guest that should be waiting has ended.
func (g *guest) disturbed() bool {
	message, err := g.init.next()
	return message != nil || err != nil
}

// closePipes leaves init as it was before this guest.
func (g *guest) closePipes() {
	closeAll(g.streams[0], g.streams[1], g.streams[2], g.call, g.answers, g.marker)
	g.init.releaseMounts()
	g.egress.close()
}

// discard ends the guest and its init.
func (g *guest) discard() {
	g.init.end()
	g.closePipes()
	if g.volume != nil {
		g.volume.close()
	}
}
