package orchestrator

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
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
	limitProcesses = 'L'
	makeSocket     = 'N'
)

// The flags of a command that forks.
const (
	flagProbe = 1 << iota
	flagKept
	flagUserHome
)

// initProcess is a sandbox's init, with its cgroup.
type initProcess struct {
	zygote  *zygote
	process *os.Process
	control int
	sockets socketSource
	poller  *poller
	group   *cgroup.Group // nil if the box has none
	dead    bool
	mounts  int // a script's mount namespace, which is taken apart only after the reply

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
	return p.command(joinGroup, 0, 0, 0, fds...)
}

func (p *initProcess) command(kind, flags byte, number uint32, size uint64, fds ...int) error {
	record := [16]byte{kind, flags}
	binary.LittleEndian.PutUint32(record[4:], number)
	binary.LittleEndian.PutUint64(record[8:], size)
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(p.control, record[:], rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
}

// tell sends a command about the interpreter. If init has died, the caller will hear of it.
func (p *initProcess) tell(kind byte, number uint32) {
	_ = p.command(kind, 0, number, 0)
}

// next returns init's next message, or nil if there is none yet.
func (p *initProcess) next() ([]byte, error) {
	buf, attached := make([]byte, 512), make([]byte, unix.CmsgLen(4))
	const flags = unix.MSG_DONTWAIT | unix.MSG_CMSG_CLOEXEC
	n, size, _, _, err := unix.Recvmsg(p.control, buf, attached, flags)
	if errors.Is(err, unix.ECONNRESET) {
		// It ended with a command unread. What it said first is still there.
		n, size, _, _, err = unix.Recvmsg(p.control, buf, attached, flags)
	}
	if size == len(attached) {
		p.releaseMounts()
		p.mounts = int(binary.NativeEndian.Uint32(attached[unix.CmsgLen(0):]))
	}
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, nil
	case err != nil || n == 0:
		return nil, errors.New("the sandbox's init has ended")
	case buf[0] == 'X':
		return nil, fmt.Errorf("confining a guest: %s", buf[1:n])
	}
	return buf[:n], nil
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
