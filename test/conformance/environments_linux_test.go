package conformance_test

import (
	"bufio"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func listed(t *testing.T, i *installation) map[string]client.Environment {
	t.Helper()
	var list client.EnvironmentList
	testkit.Check(t, json.Unmarshal([]byte(i.server.Run(t, "env", "list", "--json")), &list))
	byName := map[string]client.Environment{}
	for _, env := range list.Environments {
		byName[env.Name] = env
	}
	return byName
}

// expectIn waits for a running server to take up the environment as it is now.
func expectIn(t *testing.T, i *installation, name, code, want string) {
	t.Helper()
	digest := listed(t, i)[name].Digest
	var got *client.Execution
	testkit.Eventually(t, func() (err error) {
		if got, err = i.client.Run(t.Context(), client.Request{Code: code, Environment: name}); err == nil && got.Verified.Observed.Environment != digest {
			err = os.ErrNotExist
		}
		return err
	})
	if got.Stdout != want || len(digest) != 64 || got.Verified.Requested.Environment != name {
		t.Errorf("in %s, with the digest %s: got %q %s, want %q", name, digest, got.Stdout, got.Stderr, want)
	}
}

func publicDir() string {
	dir := testkit.Must(os.MkdirTemp(testkit.Dir(), "with space"))
	testkit.Must(0, os.Chmod(dir, 0o755))
	return dir
}

func TestEnvironmentsRunCode(t *testing.T) {
	if os.Getenv("SEALBOX_TEST_URL") != "" {
		t.Skip("this needs the server's home")
	}
	python := envtest.PythonLayer(t)
	tarball := func(data string) string {
		name := publicDir() + "/image.tar"
		testkit.Check(t, os.WriteFile(name, envtest.Saved(envtest.Image(python, envtest.Archive("opt/data="+data))), 0o644))
		return name
	}
	first, second, wheels := tarball("one"), tarball("two"), publicDir()
	envtest.WriteWheel(t, wheels, "greeter", "1.0", "", "greeter.py=text = 'hello'")

	onEachInstallation(t, func(t *testing.T, i *installation) {
		// The server's backend builds an image, and the quicker one installs packages.
		i.server.Run(t, "env", "create", "image", "--image", first, "--backend", i.backend)
		expectIn(t, i, "image", "import os; print(open('/opt/data').read(), os.path.exists('/usr/bin/ls'))", "one False\n")
		if i.rootless && i.backend == "gvisor" {
			return
		}
		i.server.Run(t, "env", "create", "wheels", "--python", testkit.Python(t), "--wheels", wheels)
		expectIn(t, i, "wheels", "import greeter; print(greeter.text)", "hello\n")
		if i.rootless || i.backend == "gvisor" {
			return
		}

		i.server.Run(t, "env", "create", "image", "--image", second)
		expectIn(t, i, "image", "print(open('/opt/data').read())", "two\n")
		if said := i.server.Run(t, "run", "--env", "wheels", "-c", "import greeter; print(greeter.text)"); said != "hello\n" {
			t.Errorf("sealbox run printed %q", said)
		}
		i.server.Run(t, "env", "remove", "image")
		testkit.Eventually(t, func() error {
			if _, err := i.client.Run(t.Context(), client.Request{Code: "1", Environment: "image"}); err == nil {
				return os.ErrExist
			}
			return nil
		})
	})
}

func TestEnvCommands(t *testing.T) {
	t.Parallel()
	home, wheels := publicDir(), publicDir()
	expectNothingLeft := func() {
		t.Helper()
		if left := testkit.Must(filepath.Glob(home + "/environments/*")); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	}
	envtest.WriteWheel(t, wheels, "greeter", "1.0", "", "greeter.py=")
	climbing := envtest.Saved(envtest.Image(envtest.Archive("../../../../escaped=1")))
	save(t, home+"/climbing.tar", string(climbing))
	save(t, home+"/damaged.tar", string(climbing[:len(climbing)/3]))

	expectCommand(t, home, 1, "climbs out of its folder", "env", "create", "e", "--image", home+"/climbing.tar")
	expectCommand(t, home, 1, "damaged", "env", "create", "e", "--image", home+"/damaged.tar")
	expectCommand(t, home, 1, "No matching distribution found for unknown", "env", "create", "e", "--wheels", wheels, "--pip", "unknown")
	expectCommand(t, home, 1, "cannot name an environment", "env", "create", "../e")
	expectCommand(t, home, 1, "no such environment", "env", "remove", "e")
	expectNothingLeft()

	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		// Its build never ends, so the signal always comes in time.
		cmd := command(t, home, "env", "create", "e", "--wheels", envtest.EndlessBuild(t))
		progress := bufio.NewScanner(testkit.Must(cmd.StderrPipe()))
		testkit.Check(t, cmd.Start())
		var said string
		for progress.Scan() {
			if said = progress.Text(); strings.HasPrefix(said, "Installing") {
				testkit.Check(t, cmd.Process.Signal(signal))
			}
		}
		if err := cmd.Wait(); signal == syscall.SIGINT {
			if expectNothingLeft(); cmd.ProcessState.ExitCode() != 130 || !strings.Contains(said, "interrupted") {
				t.Errorf("an interrupted build gave %v and %q", err, said)
			}
		}
		expectCommand(t, home, 0, `"environments":[]`, "env", "list", "--json")
		expectCommand(t, home, 125, "no such environment", "run", "--env", "e", "-c", "1")
	}

	expectCommand(t, home, 0, "Created e", "env", "create", "e", "--python", testkit.Python(t))
	expectCommand(t, home, 0, testkit.Python(t), "env", "list")
	expectCommand(t, home, 0, "2\n", "run", "--env", "e", "-c", "print(1 + 1)")
	expectCommand(t, home, 0, "Removed e", "env", "remove", "e")
	expectNothingLeft()
}
