package box_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

const listen = "import socket, struct\nlistener = socket.create_server(('127.0.0.1', 8000))"

func TestAQuietConnectionIsNeverLate(t *testing.T) {
	b := start(t, nil)
	s := open(t, b, receipt.StateMemory)
	run(t, s, cell(listen, false))
	quiet, full := testkit.Must(s.Connect(t.Context(), 8000)), testkit.Must(s.Connect(t.Context(), 8000))
	written := make(chan error)
	go func() {
		_, err := io.Copy(full, zeros{})
		written <- err
	}()
	time.Sleep(300 * time.Millisecond)
	// Closing one is answered at once, though the guest reads nothing.
	testkit.Check(t, full.Close())
	if <-written == nil {
		t.Error("a write outlasted its connection")
	}
	time.Sleep(300 * time.Millisecond)
	b.SetPatience(100 * time.Millisecond) // so an answer may be a second late
	time.Sleep(2500 * time.Millisecond)
	b.SetPatience(time.Minute)

	testkit.Must(io.WriteString(quiet, "hello"))
	testkit.Check(t, quiet.CloseWrite())
	run(t, s, cell("with listener.accept()[0] as c: c.sendall(c.makefile('rb').read().upper())", false))
	if got, err := io.ReadAll(quiet); string(got) != "HELLO" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestAResetIsNoEnd(t *testing.T) {
	s := open(t, start(t, nil), receipt.StateMemory)
	run(t, s, cell(listen, false))
	c := testkit.Must(s.Connect(t.Context(), 8000))
	run(t, s, cell("with listener.accept()[0] as c: c.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))", false))
	if _, err := io.ReadAll(c); !errors.As(err, new(box.UnreachableError)) {
		t.Errorf("got %v", err)
	}
}

func TestNoPortsWithoutANetworkNamespace(t *testing.T) {
	s := open(t, onGVisor(t, asPlainPod), receipt.StateMemory)
	run(t, s, cell("pass", false))
	if _, err := s.Connect(t.Context(), 8000); err == nil || !strings.Contains(err.Error(), "network namespace") {
		t.Errorf("got %v", err)
	}
}
