package orchestrator

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	python "github.com/sealbox-dev/sealbox/internal/inside/zygote"
)

// zygote is a warm Python that forks inits. zygote.py has the other side.
type zygote struct {
	box     *box
	control *os.File
	bundle  *os.File

	forking sync.Mutex
	pids    chan int

	pool
}

func startZygote(b *box, preload []string) (*zygote, error) {
	boot := python.Boot
	bundle, err := newBundle(boot, b.setup.Bytecode)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer closeAll(theirs)
	attr := &syscall.ProcAttr{
		Dir:   "/",
		Env:   b.setup.Variables,
		Files: []uintptr{0, 1, 2, uintptr(theirs), bundle.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	}
	if b.platform.private() {
		attr.Sys.Unshareflags = unix.CLONE_NEWNS
	}
	args := []string{b.setup.Python, "-s", "-c", fmt.Sprintf("exec(__import__('posix').pread(4, %d, 0))", len(boot))}
	if _, err := syscall.ForkExec(b.setup.Python, args, attr); err != nil {
		return nil, fmt.Errorf("starting %s in the box: %w", b.setup.Python, err)
	}
	z := &zygote{box: b, bundle: bundle, pids: make(chan int, 1)}
	if z.control, err = pollable(ours, "zygote"); err != nil {
		return nil, err
	}
	_, err = fmt.Fprintf(z.control, "%s\n%s\n%d\n%d\n%s",
		strings.Join(b.setup.Walls, " "), strings.Join(preload, " "), b.guestUID, b.setup.Warm, b.setup.Seccomp)
	return z, err
}

// newBundle makes the file that boot.py describes.
func newBundle(boot, bytecode []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("bundle", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("making the zygote's bundle: %w", err)
	}
	bundle := os.NewFile(uintptr(fd), "bundle")
	if len(bytecode) > 0 {
		_, err = fmt.Fprintf(bundle, "%s\x00B%s", boot, bytecode)
	} else {
		_, err = fmt.Fprintf(bundle, "%s\x00S%s", boot, python.Sources())
	}
	return bundle, err
}

// await waits until the zygote is warm, and returns the bytecode if it compiled any.
func (z *zygote) await() (bytecode []byte, err error) {
	defer z.bundle.Close()
	if _, err := z.control.Read(make([]byte, 1)); err != nil {
		return nil, errors.New("the environment's Python ended as it started")
	}
	go z.listen()
	if len(z.box.setup.Bytecode) > 0 {
		return nil, nil
	}
	return io.ReadAll(io.NewSectionReader(z.bundle, 0, 1<<30))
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
