//go:build cluster && linux

package cluster_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

const (
	serverNamespace, boxNamespace = "sealbox", "sealbox-boxes"
	nodeIP                        = "10.88.0.1"
)

// A release is the installed chart, and a tenant's way in.
type release struct {
	work  string // the folder that the script run made
	url   string // the Service's
	token string
	pem   string
}

func command(t testing.TB, program string, args ...string) string {
	t.Helper()
	cmd, stderr := exec.Command(program, args...), new(bytes.Buffer)
	cmd.Stderr = stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, stdout, stderr)
	}
	return strings.TrimSpace(string(stdout))
}

func kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return command(t, "kubectl", append([]string{"-n", serverNamespace}, args...)...)
}

func install(t *testing.T) *release {
	r := &release{work: os.Getenv("SEALBOX_TEST_CLUSTER")}
	// These tests kill Pods, so they must not follow somebody's own kubeconfig.
	if r.work == "" || os.Getenv("KUBECONFIG") != "/run/kubeconfig" {
		t.Fatal("start these tests through test/cluster/run")
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(kubectl(t, "get", "pods,pvc", "-A", "-o", "wide"))
		}
	})
	for _, volume := range []string{"/var/lib/volumes/home", "/var/lib/volumes/postgres"} {
		command(t, "install", "-d", "-m", "777", volume)
	}
	kubectl(t, "apply", "-f", "testdata/cluster.yaml")
	r.helm(t)
	r.url = "http://" + kubectl(t, "get", "service", "sealbox", "-o", "jsonpath={.spec.clusterIP}") + ":8080"
	r.token = kubectl(t, "exec", "deploy/sealbox", "--", "sealbox", "token", "create", "--tenant", "test")
	r.pem = kubectl(t, "exec", "deploy/sealbox", "--", "sealbox", "key", "public")
	return r
}

// helm installs or upgrades the chart, and waits for the new replicas.
func (r *release) helm(t *testing.T, args ...string) {
	t.Helper()
	command(t, "helm", append([]string{"upgrade", "--install", "-n", serverNamespace, "sealbox", chart(), "-f", "testdata/values.yaml"}, args...)...)
	kubectl(t, "rollout", "status", "--timeout=4m", "deploy/sealbox")
	replicas(t)
}

func pods(t testing.TB, namespace, name string) []corev1.Pod {
	t.Helper()
	var list corev1.PodList
	text := kubectl(t, "get", "--raw", "/api/v1/namespaces/"+namespace+"/pods?labelSelector=app.kubernetes.io/name%3D"+name)
	if err := json.Unmarshal([]byte(text), &list); err != nil {
		t.Fatal(err)
	}
	return list.Items
}

func boxes(t testing.TB) []corev1.Pod { return pods(t, boxNamespace, "sealbox-box") }

func notReady(pod corev1.Pod) bool { return !ready(pod) }

func ready(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// await is for conditions that are costly to ask about and slow to come.
func await(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(500 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// replicas waits until there are just two, and both are ready.
func replicas(t testing.TB) (both []corev1.Pod) {
	t.Helper()
	await(t, func() error {
		if both = pods(t, serverNamespace, "sealbox"); len(both) != 2 || !ready(both[0]) || !ready(both[1]) {
			return fmt.Errorf("of %d replicas, not just two are ready", len(both))
		}
		return nil
	})
	return both
}

// kill is kill -9 of a Pod's PID 1.
func kill(t testing.TB, pod corev1.Pod) {
	t.Helper()
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	command(t, "ctr", "-n", "k8s.io", "task", "kill", "-s", "KILL", id)
}

// service returns a client whose every request takes a new connection, and so either replica.
func (r *release) service(t testing.TB) *client.Client {
	return r.connect(t, r.url, &http.Transport{DisableKeepAlives: true})
}

func (r *release) replica(t testing.TB, pod corev1.Pod) *client.Client {
	return r.connect(t, "http://"+pod.Status.PodIP+":8080", &http.Transport{MaxIdleConnsPerHost: 64})
}

func (r *release) connect(t testing.TB, url string, transport *http.Transport) *client.Client {
	t.Helper()
	t.Cleanup(transport.CloseIdleConnections)
	keys, err := receipt.ParseKeys([]byte(r.pem))
	if err != nil {
		t.Fatal(err)
	}
	c, err := client.New(url, client.Options{Token: r.token, Keys: keys, HTTP: &http.Client{Transport: transport}})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func outcome(result *client.Execution, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s, %q, %q", result.Status, result.Stdout, result.Stderr)
}

// conformance runs tests of test/conformance against the Service.
func (r *release) conformance(t *testing.T, test string) {
	key := filepath.Join(t.TempDir(), "key.pem")
	if err := os.WriteFile(key, []byte(r.pem), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(r.work, "conformance.test"), "-test.v", "-test.run=^"+test+"$")
	cmd.Dir = filepath.Join(testkit.Root(), "test/conformance")
	cmd.Env = append(os.Environ(), "SEALBOX_TEST_URL="+r.url, "SEALBOX_TEST_TOKEN="+r.token, "SEALBOX_TEST_KEY="+key)
	output, err := cmd.CombinedOutput()
	switch text := string(output); {
	case err == nil && strings.Contains(text, "--- SKIP: "+test+" "):
		t.Skip(text)
	case err != nil || !strings.Contains(text, "--- PASS: "+test+" "):
		t.Fatalf("%v\n%s", err, text)
	default:
		t.Logf("%d passed, %d skipped", strings.Count(text, "--- PASS"), strings.Count(text, "--- SKIP"))
	}
}
