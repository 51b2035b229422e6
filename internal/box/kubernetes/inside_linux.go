package kubernetes

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/seccomp"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/inside/orchestrator"
	"github.com/sealbox-dev/sealbox/internal/pinned"
)

// ProtectionNoSockets stands in for a network namespace in a plain Pod.
const ProtectionNoSockets = "no_internet_sockets"

// RunPod is a box Pod's PID 1. It serves the server that has the given public key.
func RunPod(serverKey, version string) error {
	if os.Getpid() != 1 {
		return errors.New("this command runs only as PID 1 of a box Pod")
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("hiding the Pod's key: %w", err)
	}
	conn, err := meetServer(serverKey)
	if err != nil {
		return err
	}
	var order order
	if err := receive(conn, &order); err != nil {
		return fmt.Errorf("reading the server's order: %w", err)
	}
	reply, serve, err := prepare(order, version)
	if err != nil {
		return send(conn, answer{Error: err.Error()})
	}
	if err := send(conn, reply); err != nil {
		return err
	}
	return serve(conn)
}

func meetServer(serverKey string) (net.Conn, error) {
	server, ok := parseKey(serverKey)
	if !ok {
		return nil, fmt.Errorf("%q is not a public key", serverKey)
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	secure, err := pinned.Config(private, server)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), awaitServer)
	defer cancel()
	listener, err := (&net.ListenConfig{KeepAliveConfig: keepAlive}).Listen(ctx, "tcp", ":"+port)
	if err != nil {
		return nil, err
	}
	fmt.Printf("%s%x\n", keyLine, public)
	return acceptOnce(ctx, listener, secure)
}

// prepare returns the answer to an order, and what to do with the connection after it.
func prepare(order order, version string) (*answer, func(net.Conn) error, error) {
	if order.Version != version {
		return nil, nil, fmt.Errorf("the box image has sealbox %s and the server is %s: build both from one release", version, order.Version)
	}
	if err := os.Chmod(privateDir, 0o700); err != nil {
		return nil, nil, fmt.Errorf("hiding the termination log: %w", err)
	}
	switch order.Task {
	case taskDescribe:
		env, err := environment.Find(context.Background(), order.Python, "")
		return &answer{Environment: env}, func(net.Conn) error { return nil }, err
	case taskPlain:
		return preparePlain(order.GuestUID)
	case taskShared:
		return prepareShared(order.Python)
	}
	return nil, nil, fmt.Errorf("%q is no task for a Pod", order.Task)
}

func preparePlain(guestUID uint32) (*answer, func(net.Conn) error, error) {
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil || root.Flags&unix.ST_RDONLY == 0 {
		return nil, nil, errors.New("the Pod's root can be written: use a runtime that honours readOnlyRootFilesystem")
	}
	if secrets, _ := os.ReadDir("/var/run/secrets"); len(secrets) > 0 {
		return nil, nil, errors.New("a guest could read /var/run/secrets: keep credentials out of box Pods")
	}
	reply := &answer{
		Walls:       []string{channel.WallUID, channel.WallPrivileges, channel.WallLandlock, channel.WallSeccomp},
		GuestUID:    guestUID,
		Seccomp:     seccomp.Guest(seccomp.Options{NoInternet: true, NoIPC: true}),
		Protections: []string{jail.ProtectionRoot, ProtectionNoSockets},
	}
	return reply, func(conn net.Conn) error { orchestrator.Serve(conn, conn); return nil }, nil
}
