package orchestrator

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// zygote is a warm interpreter that forks inits. zygote.py has the other side.
type zygote struct {
	box     *box
	control *os.File

	forking sync.Mutex
	pids    chan int

	pool
}

func startZygote(b *box, bundle int) (*zygote, error) {
	runner := b.setup.Runner
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer closeAll(theirs)
	attr := &syscall.ProcAttr{
		Dir:   "/",
		Env:   runner.Variables,
		Files: []uintptr{0, 1, 2, uintptr(theirs), uintptr(bundle)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	}
	if b.platform.private() {
		attr.Sys.Unshareflags = unix.CLONE_NEWNS
	}
	if _, err := syscall.ForkExec(runner.Argv[0], runner.Argv, attr); err != nil {
		return nil, fmt.Errorf("starting %s in the box: %w", runner.Argv[0], err)
	}
	z := &zygote{box: b, pids: make(chan int, 1)}
	z.control, err = pollable(ours, "zygote")
	return z, err
}

// load has the zygote import some modules, and waits until it can fork. keeps says that it is to serve kept sandboxes.
func (z *zygote) load(modules []string, keeps bool) error {
	setup := z.box.setup
	_, err := fmt.Fprintf(z.control, "%s\n%s\n%d\n%d\n%t\n%s",
		strings.Join(setup.Walls, " "), strings.Join(modules, " "), z.box.guestUID, setup.Warm, keeps, setup.Seccomp)
	if err == nil {
		_, err = z.control.Read(make([]byte, 1))
	}
	if err != nil {
		return fmt.Errorf("%s ended as it started", setup.Runner.Argv[0])
	}
	go z.listen()
	return nil
}

// listen ends the box with the zygote, so that the server replaces both.
func (z *zygote) listen() {
	buf := make([]byte, 16)
	for {
		n, _ := z.control.Read(buf)
		pid, err := strconv.Atoi(string(buf[:n]))
		if err != nil {
			die(errors.New("a zygote has died"))
		}
		z.pids <- pid
	}
}

// fork returns the pid of a new init, which has the socket.
func (z *zygote) fork(socket int) (int, error) {
	z.forking.Lock()
	defer z.forking.Unlock()
	raw, err := z.control.SyscallConn()
	if err != nil {
		return 0, err
	}
	var sent error
	err = raw.Control(func(fd uintptr) {
		sent = unix.Sendmsg(int(fd), []byte("F"), unix.UnixRights(socket), nil, unix.MSG_NOSIGNAL)
	})
	if err := errors.Join(err, sent); err != nil {
		return 0, fmt.Errorf("asking the zygote for an init: %w", err)
	}
	pid := <-z.pids
	if pid < 0 {
		return 0, fmt.Errorf("forking an init: %w", unix.Errno(-pid))
	}
	return pid, nil
}

func socketPair() (ours, theirs int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	return fds[0], fds[1], err
}
