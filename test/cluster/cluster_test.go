//go:build cluster && linux

package cluster_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box/kubernetes"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// TestCluster is one story, as an installation takes long: plain Pods, an
// upgrade to shared ones, and the removal.
func TestCluster(t *testing.T) {
	r := install(t)
	t.Run("plain", func(t *testing.T) {
		t.Run("access", access)
		t.Run("pods", r.plainPods)
		t.Run("run", runCommand)
		t.Run("python", r.plainPython)
		t.Run("limits", r.plainLimits)
		t.Run("forwarding", r.forwarding)
		t.Run("processes", r.processes)
		t.Run("ports", r.plainPorts)
		t.Run("conformance", func(t *testing.T) { r.conformance(t, "TestPromises") })
		t.Run("cost", r.plainCost)
		t.Run("faults", r.faults)
	})
	t.Run("shared", func(t *testing.T) {
		r.upgrade(t)
		t.Run("pods", r.sharedPods)
		t.Run("processes", r.processes)
		t.Run("ports", r.sharedPorts)
		t.Run("memory", r.sharedMemory)
		t.Run("conformance", func(t *testing.T) { r.conformance(t, "TestPromises") })
		t.Run("doctor", func(t *testing.T) {
			kubectl(t, "exec", "deploy/sealbox", "--", "sealbox", "doctor", "--deep", "--backend", "kubernetes")
		})
		t.Run("HumanEval", func(t *testing.T) { r.conformance(t, "TestHumanEval") })
		t.Run("cost", r.sharedCost)
		t.Run("faults", r.faults)
	})
	t.Run("uninstall", func(t *testing.T) {
		command(t, "helm", "uninstall", "-n", serverNamespace, "sealbox")
		kubectl(t, "get", "secret/sealbox-keys", "secret/sealbox-postgres", "pvc/sealbox", "pvc/data-sealbox-postgres-0")
	})
}

func access(t *testing.T) {
	for question, want := range map[string]string{
		"-n sealbox-boxes create pods":                    "yes",
		"-n sealbox-boxes create pods --subresource exec": "no",
		"-n sealbox-boxes get secrets":                    "no",
		"-n sealbox create pods":                          "no",
		"-n sealbox delete pods":                          "no",
		"-n sealbox get pods --subresource log":           "no",
		"-n sealbox get secrets":                          "no",
		"-n default get pods":                             "no",
	} {
		got, _ := exec.Command("kubectl", strings.Fields("auth can-i --as system:serviceaccount:sealbox:sealbox "+question)...).Output()
		if strings.TrimSpace(string(got)) != want {
			t.Errorf("can a server %s? got %q, want %s", question, got, want)
		}
	}
	refusal, _ := exec.Command("kubectl", strings.Fields(`run -n sealbox-boxes --dry-run=server --image=none --overrides={"spec":{"hostPID":true}} bold`)...).CombinedOutput()
	if !strings.Contains(string(refusal), `violates PodSecurity "baseline`) {
		t.Errorf("the box namespace does not enforce the baseline: %s", refusal)
	}
}

// runCommand uses the backend with no server, from a machine that can dial Pods.
func runCommand(t *testing.T) {
	for image, want := range map[string]string{"sealbox-box:test": "42\n", "absent:test": "ErrImageNeverPull"} {
		cmd := exec.Command(testkit.Binary(t), "run", "--backend", "kubernetes", "-c", "print(6 * 7)")
		boxes := fmt.Sprintf("{image: localhost/%s, imagePullPolicy: Never, namespace: %s}", image, boxNamespace)
		cmd.Env = append(os.Environ(), "SEALBOX_HOME="+t.TempDir(), kubernetes.ConfigVariable+"="+boxes)
		if output, _ := cmd.CombinedOutput(); !strings.Contains(string(output), want) {
			t.Errorf("%s: got %q, want %q", image, output, want)
		}
	}
}

func wantProtections(t *testing.T, result *client.Execution, names ...string) {
	t.Helper()
	observed := result.Verified.Observed
	t.Log(observed.Protections)
	for _, name := range names {
		if observed.Backend != "kubernetes" || !slices.Contains(observed.Protections, name) {
			t.Errorf("the receipt names the backend %s, without %s", observed.Backend, name)
		}
	}
}

// cannotConnect aims a guest at a listener of the test's own. This cluster enforces no NetworkPolicy.
func cannotConnect(t *testing.T, c *client.Client, errno string) {
	listener, err := net.Listen("tcp", nodeIP+":0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	expect(t, c, "", fmt.Sprintf(`
import errno, socket
try:
    socket.socket().connect((%q, %d))
except OSError as error:
    print(errno.errorcode[error.errno])
`, nodeIP, listener.Addr().(*net.TCPAddr).Port), errno+"\n")
}

func (r *release) plainPods(t *testing.T) {
	c := r.service(t)
	cannotConnect(t, c, "EAFNOSUPPORT")

	sandbox, mark := open(t, c, client.StateMemory), rand.Text()
	result := expect(t, c, sandbox, `
import getpass, os, pwd
print(pwd.getpwuid(os.getuid()).pw_name, os.path.exists("/var/run/secrets"), [name for name in os.environ if "KUBE" in name or "SEALBOX" in name])
print("`+mark+`")
os.getuid()`, "sandbox False []\n"+mark+"\n")
	wantProtections(t, result, "pod", "runtime_class:ordinary", "guest_uid", "no_internet_sockets", "seccomp", "memory_watchdog")

	uid, _ := result.Value.Text("text/plain")
	var own []string
	for _, pod := range boxes(t) {
		if strings.Contains(pod.Annotations["sealbox.dev/passwd"], ":"+uid+":") {
			own = append(own, pod.Name)
		}
	}
	if len(own) != 1 {
		t.Fatalf("the uid %s belongs to the Pods %v, want one", uid, own)
	}
	if log := kubectl(t, "logs", "-n", boxNamespace, own[0]); !strings.HasPrefix(log, "sealbox box, public key ") || strings.Contains(log, "\n") {
		t.Errorf("a box logged more than its public key: %q", log)
	}
	if err := c.DeleteSandbox(t.Context(), sandbox); err != nil {
		t.Fatal(err)
	}
	kubectl(t, "wait", "-n", boxNamespace, "--for=delete", "--timeout=2m", "pod/"+own[0])
}

// plainPython covers what leans on the namespaces elsewhere.
func (r *release) plainPython(t *testing.T) {
	c := r.service(t)
	expect(t, c, "", `
import asyncio, multiprocessing, pathlib, subprocess
with multiprocessing.Pool(2) as pool:
    print(pool.map(abs, [-1, -2]), await asyncio.sleep(0, 3))
pathlib.Path("~/note").expanduser().write_text("4")
print(subprocess.check_output("cat ~/note; echo; id -un", shell=True, text=True), end="")`, "[1, 2] 3\n4\nsandbox\n")

	sandbox, err := c.CreateSandbox(t.Context(), client.SandboxRequest{State: client.StateMemory, Rollback: true})
	if err != nil {
		t.Fatal(err)
	}
	defer c.DeleteSandbox(t.Context(), sandbox.ID) //nolint:errcheck // it expires
	expect(t, c, sandbox.ID, "x = 1", "")
	for code, want := range map[string]client.Status{"while True: pass": client.StatusTimeout, "x = 2; import os; os.abort()": client.StatusKilled} {
		result, err := c.RunIn(t.Context(), sandbox.ID, client.Request{Code: code, Limits: client.Limits{TimeoutSeconds: 1}})
		if err != nil || result.Status != want {
			t.Errorf("%s: got %s", code, outcome(result, err))
		}
		expect(t, c, sandbox.ID, "print(x)", "1\n")
	}
}

// plainLimits covers what stands in for the cgroups and mounts that a plain Pod cannot make.
func (r *release) plainLimits(t *testing.T) {
	c := r.service(t)
	sandbox := open(t, c, client.StateFiles)
	defer c.DeleteSandbox(t.Context(), sandbox) //nolint:errcheck // it expires
	const manyFiles = "import time\nfor n in range(100): open(f'%s/{n}', 'wb').write(bytes(2 << 20))\ntime.sleep(5)"
	for name, test := range map[string]struct {
		code string
		want client.Status
	}{
		"scratch files count as memory": {fmt.Sprintf(manyFiles, "/dev/shm"), client.StatusOutOfMemory},
		"forks share their pages": {`
import os, time
held = b"x" * (40 << 20)
for _ in range(3): os.fork()
time.sleep(0.5)`, client.StatusOK},
	} {
		result, err := c.RunIn(t.Context(), sandbox, client.Request{Code: test.code, Limits: client.Limits{MemoryMiB: 128}})
		if err != nil || result.Status != test.want {
			t.Errorf("%s: got %s", name, outcome(result, err))
		}
	}
	// The Pod's own limit is below the call's, so the kernel ends the whole box.
	result, err := c.RunIn(t.Context(), sandbox, client.Request{Code: "held = [b'x' * (1 << 20) for _ in range(900)]"})
	if err != nil || result.Status != client.StatusOutOfMemory {
		t.Errorf("past the Pod's memory: got %s", outcome(result, err))
	}
	expect(t, c, sandbox, "print(6 * 7)", "42\n")
}

func (r *release) sharedPods(t *testing.T) {
	c := r.replica(t, replicas(t)[0])
	cannotConnect(t, c, "ENETUNREACH")
	wantProtections(t, expect(t, c, "", "", ""), "pod", "user_namespace", "pid_namespace", "network_namespace", "seccomp")
	const sandboxes = 20
	for n := range sandboxes {
		sandbox := open(t, c, client.StateMemory)
		defer c.DeleteSandbox(t.Context(), sandbox) //nolint:errcheck // it expires
		expect(t, c, sandbox, fmt.Sprint("print(", n, ")"), fmt.Sprintln(n))
	}
	if running := slices.DeleteFunc(boxes(t), notReady); len(running) > sandboxes/2 {
		t.Errorf("%d sandboxes took %d Pods", sandboxes, len(running))
	}
}

func (r *release) forwarding(t *testing.T) {
	both := replicas(t)
	holder, other := r.replica(t, both[0]), r.replica(t, both[1])
	sandbox := open(t, holder, client.StateMemory)
	expect(t, holder, sandbox, "x = 41", "")
	expect(t, other, sandbox, "x += 1", "")

	large := strings.Repeat(rand.Text(), 200_000)
	if _, err := other.PutFile(t.Context(), sandbox, "large", strings.NewReader(large)); err != nil {
		t.Fatal(err)
	}
	expect(t, holder, sandbox, "print(x, len(open('large').read()))", fmt.Sprintln(42, len(large)))
	if got := download(t, other, sandbox, "large"); got != large {
		t.Errorf("the file came back as %d other bytes", len(got))
	}

	for _, where := range []string{sandbox, ""} {
		result, err := holder.Do(t.Context(), client.Request{Code: "import time; time.sleep(60)"}, client.Call{Sandbox: where, Started: func(id string) {
			if err := other.Cancel(t.Context(), id); err != nil {
				t.Error(err)
			}
		}})
		if err != nil || result.Status != client.StatusCancelled {
			t.Errorf("cancelled through the other replica: got %s", outcome(result, err))
		}
	}

	call, request := client.Call{IdempotencyKey: rand.Text()}, client.Request{Code: "1"}
	var ids []string
	for _, c := range []*client.Client{holder, other} {
		result, err := c.Do(t.Context(), request, call)
		if err != nil {
			t.Fatal(err)
		}
		ids = append(ids, result.ID)
	}
	if ids[0] != ids[1] {
		t.Error("a repeat at the other replica ran again")
	}
	if err := other.DeleteSandbox(t.Context(), sandbox); err != nil {
		t.Fatal(err)
	}
}

func download(t testing.TB, c *client.Client, sandbox, name string) string {
	t.Helper()
	body, err := c.GetFile(t.Context(), sandbox, name)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return string(content)
}
