package namespaces

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
	"github.com/sealbox-dev/sealbox/internal/box/seccomp"
	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/inside/orchestrator"
	"github.com/sealbox-dev/sealbox/internal/reexec"
)

const stageName = "sealbox-box"

func init() { reexec.Register(stageName, runStage) }

// Start makes a box for an environment.
func (b *Backend) Start(ctx context.Context, env *environment.Environment) (*box.Conn, error) {
	plan, err := rootfs.New(env, b.options.Hide)
	if err != nil {
		return nil, err
	}
	plan.AddDevices()
	group, err := cgroup.New()
	if err != nil {
		return nil, err
	}
	started, err := jail.Start(ctx, jail.Spec{Role: stageName, Plan: plan, Group: group, Delegate: true, Handover: true})
	if err != nil {
		return nil, err
	}
	conn := &box.Conn{
		Stream: started,
		Walls: []string{
			channel.WallUser, channel.WallPID, channel.WallMount, channel.WallIPC, channel.WallNetwork,
			channel.WallPrivileges, channel.WallLandlock, channel.WallSeccomp,
		},
		Seccomp:     seccomp.Guest(seccomp.Options{}),
		Protections: started.Protections(),
		Explain:     started.Explain,
		TakeSocket:  started.TakeSocket,
	}
	if group != nil {
		conn.ShareCPU = group.ShareCPU
	}
	if started.SeparateUser {
		conn.Walls, conn.GuestUID = append(conn.Walls, channel.WallUID), channel.GuestUID
	}
	return conn, nil
}

// runStage becomes the orchestrator without an exec, which would cost a second
// start-up. It was exec'd from the server, so it has none of the server's memory.
func runStage() {
	stage := jail.Enter(
		jail.Step{Name: "mount /proc", Do: func(*jail.Stage) error { return jail.MountProc(jail.Root + "/proc") }},
		jail.Step{Name: "leave the host's root", Do: pivot},
	)
	cgroup.Pass(stage.Cgroups)
	// Marks the two placeholders that the orchestrator may replace.
	for _, fd := range []uintptr{channel.OutFD, channel.InFD} {
		_, _ = unix.FcntlInt(fd, unix.F_SETFD, 0)
	}
	orchestrator.Main()
}

// pivot stacks the old root on the new one, and then takes it off.
func pivot(*jail.Stage) error {
	if err := os.Chdir(jail.Root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return os.Chdir("/")
}
