package jail

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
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
		for _, kind := range namespaceKinds {
			if count := namespaceCount(kind); count.inTheWay("/") {
				return fmt.Errorf("%s namespaces are forbidden here, as %s is 0: run `%s`", kind, count.name, fixCommand())
			}
		}
		return errors.New("no more user namespaces may be made here: raise user.max_user_namespaces and the other user.max_*_namespaces with sysctl")
	case unix.ENOSYS:
		return fmt.Errorf("boxes need Linux 5.12 or later (%w): upgrade the kernel or, in a container, its seccomp profile", err)
	case unix.EPERM, unix.EACCES:
		cause, cure := whoForbids("/")
		return fmt.Errorf("user namespaces are forbidden here, %s (%w): %s", cause, errno, cure)
	}
	return err
}

// whoForbids looks at the system at root.
func whoForbids(root string) (cause, cure string) {
	status, _ := os.ReadFile(path.Join(root, "proc/self/status"))
	label, _ := os.ReadFile(path.Join(root, "proc/self/attr/current"))
	fix, docker := "run `"+fixCommand()+"`, on the host if this is a container", dockerCure
	if appArmorRule.inTheWay(root) {
		// The rule is for unconfined programs, which those options make of the container's.
		docker += ", and run `sudo sealbox doctor --fix` on its host"
	}
	switch {
	case userNamespaces.inTheWay(root):
		return "as " + userNamespaces.name + " is 0", fix
	case strings.Contains(string(status), "Seccomp:\t2"):
		return "by a seccomp filter such as Docker's default", docker + "; or remove RestrictNamespaces from the systemd unit"
	case strings.HasPrefix(string(label), "docker-default"):
		return "by Docker's AppArmor profile", docker
	case appArmorRule.inTheWay(root):
		return "by AppArmor", fix
	}
	return "by a container, a chroot or a security module", "run sealbox outside it, or " + docker
}

func fixCommand() string {
	program, _ := os.Executable()
	return sudoCommand(program) + " doctor --fix"
}

// sudoCommand returns the words that run a sealbox as root. sudo has a PATH of its own.
func sudoCommand(program string) string {
	switch {
	case slices.Contains([]string{"", "/usr/bin/sealbox", "/usr/local/bin/sealbox"}, program):
		return "sudo sealbox"
	case strings.Contains(program, "/go-build"): // a temporary file of go run or go test
		return "go run -exec sudo ./cmd/sealbox"
	}
	return "sudo '" + strings.ReplaceAll(program, "'", `'\''`) + "'"
}
