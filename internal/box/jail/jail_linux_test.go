package jail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/reexec"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

const keyName = "sealbox-test-key"

func TestMain(m *testing.M) {
	reexec.Register("seek-key", func() {
		Enter()
		_, err := unix.KeyctlSearch(unix.KEY_SPEC_SESSION_KEYRING, "user", keyName, 0)
		fmt.Print(err)
	})
	reexec.Register("list-folder", func() {
		entries, err := os.ReadDir(Root + string(Enter().Note))
		fmt.Print(entries, err)
	})
	reexec.Register("fail", func() {
		Enter(Step{"do its job", func(*Stage) error { return unix.EINVAL }})
	})
	// Every thread of a server started from a login has the login's keyring.
	reexec.Register("server-with-key", func() {
		said, err := said(Spec{Role: "seek-key", Plan: new(rootfs.Plan)})
		_, own := unix.KeyctlSearch(unix.KEY_SPEC_SESSION_KEYRING, "user", keyName, 0)
		fmt.Printf("server: %v, jail: %s, %v", own, said, err)
	})
	testkit.Main(m)
}

func said(spec Spec) (string, error) {
	j, err := Start(context.Background(), spec)
	if err != nil {
		return "", err
	}
	defer j.Close()
	text, err := io.ReadAll(j)
	return string(text), err
}

func TestAJailDoesNotInheritTheSessionKeyring(t *testing.T) {
	runtime.LockOSThread() // for good: the keyring is this thread's, and ends with it
	if _, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0); err != nil {
		testkit.Missing(t, "there are no keyrings here: %v", err)
	}
	if _, err := unix.AddKey("user", keyName, []byte("secret"), unix.KEY_SPEC_SESSION_KEYRING); err != nil {
		t.Fatal(err)
	}
	out, err := (&exec.Cmd{Path: "/proc/self/exe", Args: []string{"server-with-key"}}).CombinedOutput()
	if want := fmt.Sprintf("server: <nil>, jail: %v, <nil>", unix.ENOKEY); err != nil || string(out) != want {
		t.Fatalf("%s (%v), want %s", out, err, want)
	}
}

func TestAHiddenFolderInsideAnEnvironmentIsEmpty(t *testing.T) {
	folder, err := filepath.EvalSymlinks(t.TempDir())
	if err == nil {
		err = errors.Join(os.Chmod(folder, 0o755), os.MkdirAll(folder+"/data/keys", 0o755))
	}
	if err != nil {
		t.Fatal(err)
	}
	for want, hide := range map[string][]string{"[d keys/] <nil>": nil, "[] <nil>": {folder + "/data"}} {
		plan, err := rootfs.New(&environment.Environment{Paths: []string{folder}}, hide)
		if err != nil {
			t.Fatal(err)
		}
		at := plan.Mounts[slices.IndexFunc(plan.Mounts, func(m rootfs.Mount) bool { return m.Source == folder })].Path
		if got, err := said(Spec{Role: "list-folder", Plan: plan, Note: []byte(at + "/data")}); got != want {
			t.Errorf("hiding %s: %s (%v), want %s", hide, got, err, want)
		}
	}
}

func TestAFailedStepIsNamed(t *testing.T) {
	if _, err := said(Spec{Role: "fail", Plan: new(rootfs.Plan)}); err == nil || !strings.Contains(err.Error(), "could not do its job: invalid argument") {
		t.Fatal(err)
	}
}
