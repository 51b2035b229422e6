package orchestrator

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/internal/channel"
)

// The commands of init.py.
const (
	joinGroup      = 'J'
	forkScript     = 'S'
	forkCells      = 'C'
	interruptCells = 'I'
	forkProcess    = 'P'
	killCells      = 'K'
	adoptStandby   = 'A'
	newCells       = 'F'
	limitProcesses = 'L'
	makeSocket     = 'N'
)

// The flags of a command that forks.
const (
	flagProbe = 1 << iota
	flagKept
	flagUserHome
	flagNetwork
)

// initProcess is a sandbox's init, with its cgroup.
type initProcess struct {
	zygote    *zygote
	process   *os.Process
	control   int
	sockets   socketSource
	poller    *poller
	group     *cgroup.Group // nil if the box has none
	dead      bool
	killedFor atomic.Int32 // the channel.Stop that its processes are to be told
	mounts    int          // a script's mount namespace, which is taken apart only after the reply

	processes uint32 // the interpreter's resource limit, where there is no cgroup
	files     uint64 // what the cgroup is charged for the workspace, which is not the guest's memory
	inodes    uint64 // the fewest that the workspace has had under this init; 0 if it was never looked at

	// The cgroup's counters when they were last read.
	oomKills, limitOOMs, forksRefused uint64
}

func (z *zygote) newInit() (*initProcess, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	pid, err := z.fork(theirs)
	closeAll(theirs)
	if err != nil {
		closeAll(ours)
		return nil, err
	}
	p := &initProcess{zygote: z, control: ours}
	p.process, _ = os.FindProcess(pid) // it cannot fail on Linux
	if err := p.attach(z.box); err != nil {
		p.end()
		return nil, err
	}
	return p, nil
}

func (p *initProcess) platform() platform { return p.zygote.box.platform }

// attach gives a new init its poller and its cgroup.
func (p *initProcess) attach(b *box) (err error) {
	if p.poller, err = newPoller(); err != nil {
		return err
	}
	if err := p.poller.add(p.control, unix.EPOLLIN); err != nil {
		return err
	}
	var fds []int
	if b.group != nil {
		if p.group, err = b.group.Child(b.newName()); err == nil {
			fds, err = p.group.Admit(p.process.Pid)
		}
	}
	defer closeAll(fds...)
	if err != nil {
		return err
	}
	return p.command(order{Kind: joinGroup}, fds...)
}

// An order is init.py's COMMAND.
type order struct {
	Kind, Flags   byte
	_             [2]byte
	Number        uint32
	ScratchBytes  uint64
	Rows, Columns uint16
}

func (p *initProcess) command(o order, fds ...int) error {
	record, _ := binary.Append(nil, binary.LittleEndian, o) // its size is fixed
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(p.control, record, rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
}

// tell sends a command about the interpreter. If init has died, the caller will hear of it.
func (p *initProcess) tell(kind byte, number uint32) {
	_ = p.command(order{Kind: kind, Number: number})
}

// next returns init's next message, or nil if there is none yet.
func (p *initProcess) next() ([]byte, error) {
	message, mounts, err := receive(p.control)
	if mounts > 0 {
		p.releaseMounts()
		p.mounts = mounts
	}
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, nil
	case err != nil || len(message) == 0:
		return nil, errors.New("the sandbox's init has ended")
	case message[0] == 'X':
		return nil, fmt.Errorf("confining a guest: %s", message[1:])
	}
	return message, nil
}

// receive returns a message of init's without waiting, and any descriptor that came with it.
func receive(socket int) (message []byte, fd int, err error) {
	buf, attached := make([]byte, 512), make([]byte, unix.CmsgLen(4))
	const flags = unix.MSG_DONTWAIT | unix.MSG_CMSG_CLOEXEC
	n, size, _, _, err := unix.Recvmsg(socket, buf, attached, flags)
	if errors.Is(err, unix.ECONNRESET) {
		// It ended with a command unread. What it said first is still there.
		n, size, _, _, err = unix.Recvmsg(socket, buf, attached, flags)
	}
	if size == len(attached) {
		fd = int(binary.NativeEndian.Uint32(attached[unix.CmsgLen(0):]))
	}
	return buf[:max(n, 0)], fd, err
}

func (p *initProcess) releaseMounts() {
	closeAll(p.mounts)
	p.mounts = 0
}

// ending is init's report of a guest that has ended.
type ending struct {
	alone    bool // no other child of init is alive
	reusable bool // init will fork another guest
	status   unix.WaitStatus
	cpu      time.Duration
	peak     uint64
}

func parseEnding(message []byte) (*ending, error) {
	var record struct {
		Kind, Alone, Reusable, _ uint8
		Status                   uint32
		User, System             unix.Timeval
		PeakKiB                  uint64
	}
	if _, err := binary.Decode(message, binary.NativeEndian, &record); err != nil || record.Kind != 'E' {
		return nil, errors.New("the sandbox's init sent a bad message")
	}
	return &ending{
		alone:    record.Alone == 1,
		reusable: record.Reusable == 1,
		status:   unix.WaitStatus(record.Status),
		cpu:      time.Duration(record.User.Nano() + record.System.Nano()),
		peak:     record.PeakKiB << 10,
	}, nil
}

// describe sets the exit code or the signal. A guest without an ending was killed with its init.
func (e *ending) describe(ended *channel.Ended) {
	switch {
	case e == nil:
		ended.Signal = int32(unix.SIGKILL)
	case e.status.Exited():
		ended.ExitCode = new(int32(e.status.ExitStatus()))
	default:
		ended.Signal = int32(e.status.Signal())
	}
}

// kill returns once init and every process of its sandbox are dead.
func (p *initProcess) kill() {
	if p.dead {
		return
	}
	p.dead = true
	deadline := time.Now().Add(time.Minute)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		if p.process.Kill() != nil && p.platform().clear() {
			return
		}
		if time.Now().After(deadline) {
			die(errors.New("a sandbox's processes would not end"))
		}
		time.Sleep(pause)
	}
}

// end kills the sandbox and frees all that init had.
func (p *initProcess) end() {
	p.kill()
	p.sockets.close()
	_ = p.process.Release()
	closeAll(p.control)
	p.releaseMounts()
	if p.poller != nil {
		p.poller.close()
	}
	if p.group != nil {
		_ = p.group.Remove() // or else with the box's
	}
}
