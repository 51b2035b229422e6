package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/namespaces"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

// prepareShared makes a box as the namespaces backend would on any machine.
// This process stays outside it, and only passes the channel on.
func prepareShared(python string) (*answer, func(net.Conn) error, error) {
	if err := freeMounts(); err != nil {
		return nil, nil, err
	}
	ctx := context.Background()
	env, err := environment.Find(ctx, python, "")
	if err != nil {
		return nil, nil, err
	}
	backend, err := namespaces.New(jail.Options{})
	if err != nil {
		return nil, nil, err
	}
	inner, err := backend.Start(ctx, env)
	if err != nil {
		return nil, nil, err
	}
	relay := func(conn net.Conn) error {
		defer inner.Stream.Close()
		ended := make(chan error, 2)
		go func() {
			_, _ = io.Copy(inner.Stream, conn)
			ended <- nil
		}()
		go func() {
			_, _ = io.Copy(conn, inner.Stream)
			ended <- inner.Explain(io.ErrUnexpectedEOF)
		}()
		return <-ended
	}
	return &answer{Walls: inner.Walls, GuestUID: inner.GuestUID, Seccomp: inner.Seccomp, Protections: inner.Protections}, relay, nil
}

// freeMounts undoes two of a container runtime's measures, in this container
// alone. A sandbox can mount a /proc of its own only where none of the Pod's is
// covered, and can have a cgroup only if the container's own can be written.
func freeMounts() error {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(table)) {
		point := strings.Fields(line)[4]
		switch {
		case strings.HasPrefix(point, "/proc/"):
			// One that was below another has gone with it.
			if err := unix.Unmount(point, unix.MNT_DETACH); errors.Is(err, unix.EPERM) {
				return fmt.Errorf("this Pod may not make namespaces (uncovering %s: %w): set sandboxesPerPod to 1", point, err)
			}
		case strings.Contains(line, " - cgroup"):
			// Where this fails, the memory watchdog stands in, and receipts say so.
			_ = unix.Mount("", point, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
		}
	}
	return nil
}
