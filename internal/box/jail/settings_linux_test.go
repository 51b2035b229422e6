package jail

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// ubuntu returns a root folder with the settings of Ubuntu 24.04, and more files.
func ubuntu(t *testing.T, more ...[2]string) string {
	root := t.TempDir()
	for _, file := range append([][2]string{
		{"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"},
		{"/proc/sys/kernel/unprivileged_userns_clone", "1\n"},
		{"/proc/sys/user/max_user_namespaces", "15000\n"},
	}, more...) {
		testkit.Check(t, os.MkdirAll(filepath.Dir(root+file[0]), 0o755))
		testkit.Check(t, os.WriteFile(root+file[0], []byte(file[1]), 0o644))
	}
	return root
}

func TestTheFixChangesOnlyWhatIsInTheWayAndSaysSo(t *testing.T) {
	root, said := ubuntu(t), new(strings.Builder)
	read := func(name string) string { return string(testkit.Must(os.ReadFile(root + name))) }
	testkit.Check(t, AllowNamespaces(root, said))
	if got := read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") + " " + read("/proc/sys/user/max_user_namespaces"); got != "0 15000\n" {
		t.Errorf("the settings are %q", got)
	}
	for _, phrase := range []string{"apparmor_restrict_unprivileged_userns from 1 to 0", savedSettings, "sysctl -w kernel.apparmor_restrict_unprivileged_userns=1\n"} {
		if !strings.Contains(said.String(), phrase) {
			t.Errorf("%q lacks %q", said, phrase)
		}
	}

	said.Reset()
	if testkit.Check(t, AllowNamespaces(root, said)); !strings.Contains(said.String(), "nothing was changed") {
		t.Error(said)
	}

	// A later fix keeps the first, and repeats no line.
	for _, s := range []setting{appArmorRule, namespaceCount("user")} {
		testkit.Check(t, os.WriteFile(s.file(root), []byte(s.forbids), 0))
	}
	testkit.Check(t, AllowNamespaces(root, io.Discard))
	if _, got, _ := strings.Cut(read(savedSettings), "\n"); got != "kernel.apparmor_restrict_unprivileged_userns = 0\nuser.max_user_namespaces = 65536\n" {
		t.Errorf("it saved %q", got)
	}
}

func TestOnUbuntuEachRefusalNamesTheFix(t *testing.T) {
	for _, c := range []struct {
		file     [2]string
		inDocker bool
	}{
		{[2]string{"/proc/self/attr/current", "unprivileged_userns (enforce)\n"}, false},
		{[2]string{"/proc/self/attr/current", "docker-default (enforce)\n"}, true},
		{[2]string{"/proc/self/status", "Seccomp:\t2\n"}, true},
	} {
		if _, cure := whoForbids(ubuntu(t, c.file)); !strings.Contains(cure, " doctor --fix`") || strings.Contains(cure, dockerCure) != c.inDocker {
			t.Errorf("%q: %s", c.file, cure)
		}
	}
}

func TestSudoCommand(t *testing.T) {
	for program, want := range map[string]string{
		"/usr/bin/sealbox":                         "sudo sealbox",
		"/home/o'hara/go/bin/sealbox":              `sudo '/home/o'\''hara/go/bin/sealbox'`,
		"/tmp/go-build123/b001/exe/sealbox":        "go run -exec sudo ./cmd/sealbox",
		"/home/a/.cache/go-build/1f/1f0-d/sealbox": "go run -exec sudo ./cmd/sealbox",
	} {
		if got := sudoCommand(program); got != want {
			t.Errorf("%s: got %s", program, got)
		}
	}
}
