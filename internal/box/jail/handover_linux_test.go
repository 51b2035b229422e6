package jail

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyTheTCPSocketThatWasNamedIsTaken(t *testing.T) {
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	ours, theirs, err := newHandover()
	check(err)
	defer ours.Close()
	defer theirs.Close()
	j := &Jail{handover: ours}
	give := func(number uint64, files ...*os.File) {
		var fds []int
		for _, file := range files {
			defer file.Close()
			fds = append(fds, int(file.Fd()))
		}
		check(unix.Sendmsg(int(theirs.Fd()), binary.NativeEndian.AppendUint64(nil, number), unix.UnixRights(fds...), nil, 0))
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer listener.Close()
	connect := func() (guest net.Conn, accepted *os.File) {
		guest, err := net.Dial("tcp", listener.Addr().String())
		check(err)
		t.Cleanup(func() { _ = guest.Close() })
		conn, err := listener.Accept()
		check(err)
		defer conn.Close()
		accepted, err = conn.(*net.TCPConn).File()
		check(err)
		return guest, accepted
	}

	file, err := os.Open(os.DevNull)
	check(err)
	local, _, err := newHandover()
	check(err)
	for what, files := range map[string][]*os.File{"nothing": nil, "a file": {file}, "a Unix socket": {local}} {
		if give(1, files...); j.TakeSocket(1) != nil {
			t.Errorf("%s was taken", what)
		}
	}

	passedOver, first := connect()
	named, second := connect()
	extra, third := connect()
	give(2, first)
	give(3, second, third)
	taken := j.TakeSocket(3)
	if taken == nil || taken.RemoteAddr().String() != named.LocalAddr().String() {
		t.Fatalf("took %v", taken)
	}
	check(taken.Close())
	for _, guest := range []net.Conn{passedOver, named, extra} {
		_, err := io.ReadAll(guest) // which ends only if no copy was left open
		check(err)
	}
	if j.TakeSocket(3) != nil {
		t.Error("it was taken twice")
	}
}
