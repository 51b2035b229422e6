package jail

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const dockerCure = "start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"

// explainRefusal turns a failure to make or use namespaces into one line with
// its cause and its cure.
func explainRefusal(err error) error {
	var errno unix.Errno
	if !errors.As(err, &errno) {
		return err
	}
	switch errno {
	case unix.ENOSPC, unix.EUSERS:
		for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
			if setting("user/max_"+kind+"_namespaces") == "0" {
				return fmt.Errorf("%s namespaces are forbidden here, as user.max_%[1]s_namespaces is 0: run `sudo sysctl -w user.max_%[1]s_namespaces=65536`", kind)
			}
		}
		return errors.New("no more user namespaces may be made here: raise user.max_user_namespaces and the other user.max_*_namespaces with sysctl")
	case unix.ENOSYS:
		return fmt.Errorf("boxes need Linux 5.12 or later (%w): upgrade the kernel or, in a container, its seccomp profile", err)
	case unix.EPERM, unix.EACCES:
		cause, cure := whoForbids()
		return fmt.Errorf("user namespaces are forbidden here, %s (%w): %s", cause, errno, cure)
	}
	return err
}

func whoForbids() (cause, cure string) {
	status, _ := os.ReadFile("/proc/self/status")
	label, _ := os.ReadFile("/proc/self/attr/current")
	switch {
	case setting("kernel/unprivileged_userns_clone") == "0":
		return "as kernel.unprivileged_userns_clone is 0", "run `sudo sysctl -w kernel.unprivileged_userns_clone=1`"
	case strings.Contains(string(status), "Seccomp:\t2"):
		return "by a seccomp filter such as Docker's default", dockerCure + ", or remove RestrictNamespaces from the systemd unit"
	case strings.HasPrefix(string(label), "docker-default"):
		return "by Docker's AppArmor profile", dockerCure
	case setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "by AppArmor", "install sealbox's .deb, which has a profile for it, or run `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"
	}
	return "by a container, a chroot or a security module", "run sealbox outside it, or " + dockerCure
}

func setting(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(value))
}
