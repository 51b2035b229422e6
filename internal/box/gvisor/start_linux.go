package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
	"github.com/sealbox-dev/sealbox/internal/box/seccomp"
	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

// Start makes a box for an environment.
func (b *Backend) Start(ctx context.Context, env *environment.Environment) (*box.Conn, error) {
	spec, err := b.spec(env)
	if err != nil {
		return nil, err
	}
	if spec.Group, err = cgroup.New(); err != nil {
		return nil, err
	}
	started, err := jail.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := awaitKernel(ctx, started); err != nil {
		return nil, err
	}
	conn := &box.Conn{
		Stream: started,
		Walls: []string{
			channel.WallUID, channel.WallPID, channel.WallIPC, channel.WallNetwork, channel.WallPrivileges, channel.WallSeccomp,
		},
		GuestUID:    channel.GuestUID,
		Seccomp:     seccomp.Guest(seccomp.Options{}),
		Protections: append(started.Protections(), ProtectionKernel),
		Explain:     started.Explain,
		// runsc passes the orchestrator's exit code on, and keeps these for its own failures.
		Crashed: func() bool { return started.ExitCode() >= 128 },
	}
	if spec.Group != nil {
		bounds := &bounds{group: spec.Group}
		conn.Limit, conn.OutOfMemory = bounds.limit, bounds.outOfMemory
		conn.WithinLimit, conn.ShareCPU = func() bool { return spec.Group.LimitReached() == 0 }, spec.Group.ShareCPU
		conn.Protections = append(conn.Protections, ProtectionCgroup)
	}
	return conn, nil
}

func (b *Backend) spec(env *environment.Environment) (jail.Spec, error) {
	plan, err := rootfs.New(env, b.options.Hide)
	if err != nil {
		return jail.Spec{}, err
	}
	if err := checkReadable(plan); err != nil {
		return jail.Spec{}, err
	}
	if runtime.GOARCH == "amd64" && b.offered["directfs"] == "" { // a flag that is newer than the fix
		mendStatx(plan)
	}
	plan.Folders = append(plan.Folders, "/sys", binaryDir)
	order := launch{Args: append([]string{path.Join(jail.Root, runscDir, path.Base(b.runsc))}, b.flags()...)}
	order.Args = append(order.Args, "run", "--bundle="+jail.Root, "box")
	if binary := ownBinary(); binary != "" {
		plan.Mounts = append(plan.Mounts, rootfs.Mount{Path: path.Join(binaryDir, entryName), Source: binary, File: true, Environment: true})
	} else {
		order.CopyBinary = true
	}
	plan.MoveBelow(boxRoot)

	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return jail.Spec{}, err
	}
	config, err := bundleConfig(min(files.Max, 1<<20))
	if err != nil {
		return jail.Spec{}, err
	}
	plan.AddFile("/config.json", config)
	plan.Folders = append(plan.Folders, strings.TrimPrefix(stateDir, jail.Root))
	// Its whole folder, as newer releases keep helpers beside it.
	plan.Mounts = append(plan.Mounts, rootfs.Mount{Path: runscDir, Source: path.Dir(b.runsc), Environment: true})
	note, err := json.Marshal(order)
	return jail.Spec{Role: stageName, Plan: plan, Note: note}, err
}

// checkReadable refuses an environment that only the server's user may read. To
// gVisor that user is root, and only a real root can change a mount's owners.
func checkReadable(plan *rootfs.Plan) error {
	for _, mount := range plan.Mounts {
		if info, err := os.Stat(mount.Source); err == nil && os.Geteuid() != 0 && info.Mode().Perm()&0o004 == 0 {
			return fmt.Errorf("a guest on gVisor may not read %s: run chmod -R o+rX on it", mount.Source)
		}
	}
	return nil
}

// ownBinary returns a path of this program that every user may run, if there is
// one. There is none once an upgrade has replaced the file.
func ownBinary() string {
	name, _ := os.Executable()
	named, err := os.Stat(name)
	running, runningErr := os.Stat("/proc/self/exe")
	if err != nil || runningErr != nil || !os.SameFile(named, running) || named.Mode().Perm()&0o005 != 0o005 {
		return ""
	}
	return name
}

// awaitKernel returns once the box's first process has found itself on gVisor.
// It closes a jail where that does not happen.
func awaitKernel(ctx context.Context, started *jail.Jail) error {
	stop := context.AfterFunc(ctx, func() { _ = started.Close() })
	said := make([]byte, len(greeting))
	_, err := io.ReadFull(started, said)
	if !stop() {
		return errors.Join(ctx.Err(), started.Close())
	}
	if err != nil || string(said) != greeting {
		err := started.Explain(errors.New("gVisor did not start"))
		return errors.Join(err, started.Close())
	}
	return nil
}
