package orchestrator

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// Main serves the channel on standard input and output, and never returns.
func Main() {
	in, out, err := moveChannel()
	if err != nil {
		die(fmt.Errorf("moving the channel: %w", err))
	}
	Serve(in, out)
}

// Serve serves the channel until it ends, then exits, which ends the box.
func Serve(in io.Reader, out io.Writer) {
	if os.Getpid() != 1 {
		die(errors.New("the orchestrator runs only as PID 1 of a box"))
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		die(fmt.Errorf("hiding the orchestrator: %w", err))
	}
	// The kernel then reaps whatever is left to PID 1.
	signal.Ignore(unix.SIGCHLD)
	unix.Umask(0o022)
	// Its work is brief, and idle threads that look for more take time from guests.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0)/2, 1))
	debug.SetGCPercent(400)

	end, err := channel.Accept(in, out)
	if err == nil {
		err = serve(end)
	}
	if errors.Is(err, io.EOF) {
		os.Exit(0)
	}
	die(err)
}

func die(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// moveChannel takes the channel off descriptors 0 and 1, which a child would inherit.
func moveChannel() (in, out *os.File, err error) {
	if out, err = moveFD(1, channel.OutFD); err != nil {
		return nil, nil, err
	}
	if in, err = moveFD(0, channel.InFD); err != nil {
		return nil, nil, err
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return in, out, errors.Join(unix.Dup3(null, 0, 0), unix.Dup3(null, 1, 0), unix.Close(null))
}

func moveFD(from, to int) (*os.File, error) {
	// What would survive exec is a backend's placeholder. Anything else is the Go runtime's.
	if flags, err := unix.FcntlInt(uintptr(to), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
		closeAll(to)
	}
	fd, err := unix.FcntlInt(uintptr(from), unix.F_DUPFD_CLOEXEC, to)
	if err != nil {
		return nil, err
	}
	return pollable(fd, "channel")
}

// pollable hands a descriptor to the runtime's poller, so that waiting on it holds no thread.
func pollable(fd int, name string) (*os.File, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		closeAll(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// closeAll closes descriptors, passing over any that is not positive.
func closeAll(fds ...int) {
	for _, fd := range fds {
		if fd > 0 {
			_ = unix.Close(fd)
		}
	}
}
