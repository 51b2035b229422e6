package jail

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A setting of the kernel's forbids boxes their namespaces while it has one value.
type setting struct{ name, forbids, allows string }

var (
	userNamespaces = setting{"kernel.unprivileged_userns_clone", "0", "1"}
	// Ubuntu's. A profile cannot stand in for it: go run, go test and containers have no fixed path to attach one to.
	appArmorRule = setting{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"}

	namespaceKinds = []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"}
)

func namespaceCount(kind string) setting {
	return setting{"user.max_" + kind + "_namespaces", "0", "65536"}
}

func (s setting) file(root string) string {
	return filepath.Join(root, "proc/sys", strings.ReplaceAll(s.name, ".", "/"))
}

func (s setting) inTheWay(root string) bool {
	value, _ := os.ReadFile(s.file(root))
	return strings.TrimSpace(string(value)) == s.forbids
}

// savedSettings comes after a distribution's own files, so it overrides them.
const savedSettings = "/etc/sysctl.d/99-sealbox.conf"

// AllowNamespaces changes the settings that forbid namespaces on the system at
// root, now and for later boots. It tells w what it changes, and how to undo that.
func AllowNamespaces(root string, w io.Writer) error {
	all := []setting{userNamespaces, appArmorRule}
	for _, kind := range namespaceKinds {
		all = append(all, namespaceCount(kind))
	}
	changes := slices.DeleteFunc(all, func(s setting) bool { return !s.inTheWay(root) })
	if len(changes) == 0 {
		fmt.Fprintln(w, "No setting of the kernel forbids user namespaces, so nothing was changed.")
		return nil
	}
	undo := "sudo rm " + savedSettings + " && sudo sysctl -w"
	for _, s := range changes {
		if err := os.WriteFile(s.file(root), []byte(s.allows), 0); err != nil {
			return fmt.Errorf("%w: run `%s`, on the host if this is a container", err, fixCommand())
		}
		fmt.Fprintf(w, "Changed %s from %s to %s.\n", s.name, s.forbids, s.allows)
		if err := s.save(filepath.Join(root, savedSettings)); err != nil {
			return fmt.Errorf("the change will not outlast a reboot: %w", err)
		}
		undo += " " + s.name + "=" + s.forbids
	}
	fmt.Fprintf(w, "Saved that in %s, for later boots.\n", savedSettings)
	fmt.Fprintf(w, "Every program on this machine may now make user namespaces, and so reach more of the kernel. To undo it:\n  %s\n", undo)
	return nil
}

// save adds the setting to a file of sysctl's, and keeps what is there.
func (s setting) save(file string) error {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = []byte("# Written by `sealbox doctor --fix`: sandboxes need user namespaces."), os.MkdirAll(filepath.Dir(file), 0o755)
	}
	lines, line := strings.Split(strings.TrimSpace(string(text)), "\n"), s.name+" = "+s.allows
	if err != nil || slices.Contains(lines, line) {
		return err
	}
	return os.WriteFile(file, []byte(strings.Join(append(lines, line, ""), "\n")), 0o644)
}
