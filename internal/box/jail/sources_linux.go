package jail

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
	"github.com/sealbox-dev/sealbox/internal/reexec"
)

const holderName = "sealbox-idmap"

func init() {
	reexec.Register(holderName, func() { _, _ = io.Copy(io.Discard, os.Stdin) })
}

// openSource opens a mount for a box whose uids could not reach it, as it may
// lie below a private home. It returns nil if the stage must try by itself.
func openSource(mount rootfs.Mount, box ids) (*os.File, error) {
	if !box.separate || !mount.Environment {
		return nil, nil
	}
	var status unix.Stat_t
	if err := unix.Stat(mount.Source, &status); err != nil {
		return nil, fmt.Errorf("%s: %w", mount.Source, err)
	}
	if status.Mode&0o004 != 0 && (mount.File || status.Mode&0o001 != 0) {
		tree, err := mount.Open(nil)
		if errors.Is(err, os.ErrPermission) {
			return nil, nil // root, but without CAP_SYS_ADMIN
		}
		return tree, err
	}
	// Only its owner may read it, so the guest is made to look like the owner.
	idmap, err := ownerMap(status, box.uid+1)
	if err == nil {
		defer idmap.Close()
		var tree *os.File
		if tree, err = mount.Open(idmap); err == nil {
			return tree, nil
		}
	}
	return nil, fmt.Errorf("a sandbox's user may not read %s (%w): run chmod -R o+rX on it", mount.Source, err)
}

// ownerMap returns a user namespace that maps a file's owner to id. Only a
// process can make one.
func ownerMap(file unix.Stat_t, id int) (*os.File, error) {
	holder := &exec.Cmd{Path: "/proc/self/exe", Args: []string{holderName}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: int(file.Uid), HostID: id, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: int(file.Gid), HostID: id, Size: 1}},
	}}
	if _, err := holder.StdinPipe(); err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, err
	}
	defer func() {
		_ = holder.Process.Kill()
		_ = holder.Wait()
	}()
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
}

// publicBinary returns a copy of this program if other users may not run the
// original, and otherwise nil.
var publicBinary = sync.OnceValues(func() (*os.File, error) {
	info, err := os.Stat("/proc/self/exe")
	if err != nil || info.Mode().Perm()&0o005 == 0o005 {
		return nil, err
	}
	original, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer original.Close()
	fd, err := unix.MemfdCreate("sealbox", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	duplicate := os.NewFile(uintptr(fd), "sealbox")
	defer duplicate.Close()
	if _, err := io.Copy(duplicate, original); err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL); err != nil {
		return nil, err
	}
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", fd))
})
