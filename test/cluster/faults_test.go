//go:build cluster && linux

package cluster_test

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/kube"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A victim is a memory sandbox with a variable, a file, and a call in flight.
type victim struct {
	sandbox string
	ended   chan error
}

type signalWriter chan struct{}

func (w signalWriter) Write(data []byte) (int, error) {
	select {
	case w <- struct{}{}:
	default:
	}
	return len(data), nil
}

// startVictim returns once the call, which lasts that many seconds, is running.
func startVictim(t *testing.T, holder, caller *client.Client, seconds int) *victim {
	v := &victim{open(t, holder, client.StateMemory), make(chan error, 1)}
	expect(t, holder, v.sandbox, "x = open('kept', 'w').write('safe')", "")
	running := make(signalWriter, 1)
	go func() {
		request := client.Request{Code: fmt.Sprintf("import time; print(flush=True); time.sleep(%d)", seconds), Limits: client.Limits{TimeoutSeconds: 300}}
		result, err := caller.Do(t.Context(), request, client.Call{Sandbox: v.sandbox, Stdout: running})
		if err == nil && result.Status != client.StatusOK {
			err = fmt.Errorf("a result: %s", result.JSON)
		}
		v.ended <- err
	}()
	select {
	case <-running:
	case err := <-v.ended:
		t.Fatal(err)
	}
	return v
}

func (v *victim) wantRetryableError(t *testing.T) {
	t.Helper()
	err := <-v.ended
	if t.Log("the call in flight got:", err); !retryable(err) {
		t.Error("that is not a retryable error")
	}
}

// wantAfterwards checks that the file is there, and that the variable is if no loss is declared.
func (v *victim) wantAfterwards(t *testing.T, c *client.Client, lost bool) {
	t.Helper()
	var result *client.Execution
	await(t, func() (err error) {
		result, err = c.RunIn(t.Context(), v.sandbox, client.Request{Code: "print('x' not in globals(), open('kept').read())"})
		if err != nil && !retryable(err) {
			t.Fatal(err)
		}
		return err
	})
	if !strings.EqualFold(result.Stdout, fmt.Sprintln(lost, "safe")) || result.StateLost != lost || result.Generation > 1 != lost {
		t.Errorf("with variables lost = %t, the next result is %s", lost, result.JSON)
	}
	if _, err := c.History(t.Context(), result.Verified); err != nil {
		t.Error(err)
	}
	if err := c.DeleteSandbox(t.Context(), v.sandbox); err != nil {
		t.Error(err)
	}
}

func (r *release) faults(t *testing.T) {
	load := r.startLoad(t)
	for _, fault := range []struct {
		name   string
		inject func(*testing.T)
	}{
		{"box Pods are deleted", r.deleteBoxes},
		{"a replica crashes", r.crashReplica},
		{"a replica's Pod vanishes", r.loseReplica},
		{"PostgreSQL crashes", r.crashDatabase},
	} {
		t.Run(fault.name, fault.inject)
		load.advance()
	}
	load.audit()
}

func (r *release) deleteBoxes(t *testing.T) {
	c := r.service(t)
	v := startVictim(t, c, c, 240)
	kubectl(t, "delete", "-n", boxNamespace, "pods", "--all", "--wait=false")
	v.wantRetryableError(t)
	v.wantAfterwards(t, c, true)
}

// crashReplica leaves the Pod, so the next process has the same address.
func (r *release) crashReplica(t *testing.T) {
	both := replicas(t)
	holder, other := r.replica(t, both[0]), r.replica(t, both[1])
	v := startVictim(t, holder, holder, 240)
	before := boxes(t)
	kill(t, both[0])
	v.wantRetryableError(t)
	v.wantAfterwards(t, other, true)

	var orphans []corev1.Pod
	await(t, func() error {
		orphans = slices.DeleteFunc(boxes(t), func(pod corev1.Pod) bool {
			return !kube.Finished(&pod) || pod.DeletionTimestamp != nil || !slices.ContainsFunc(before, sameAs(pod))
		})
		if len(orphans) == 0 {
			return errors.New("the dead replica's boxes have not ended")
		}
		return nil
	})
	for _, orphan := range orphans {
		kubectl(t, "wait", "-n", boxNamespace, "--for=delete", "--timeout=2m", "pod/"+orphan.Name)
	}
}

func sameAs(pod corev1.Pod) func(corev1.Pod) bool {
	return func(other corev1.Pod) bool { return other.UID == pod.UID }
}

// loseReplica takes the address away too, in the middle of a forwarded call.
func (r *release) loseReplica(t *testing.T) {
	both := replicas(t)
	holder, other := r.replica(t, both[0]), r.replica(t, both[1])
	v := startVictim(t, holder, other, 240)
	kubectl(t, "delete", "pod", both[0].Name, "--force", "--grace-period=0")
	kill(t, both[0])
	v.wantRetryableError(t)
	v.wantAfterwards(t, other, true)
	replicas(t)
}

func (r *release) crashDatabase(t *testing.T) {
	c, database := r.service(t), pods(t, serverNamespace, "sealbox-postgres")[0]
	v := startVictim(t, c, c, 1)
	kill(t, database)
	if err := <-v.ended; err != nil && !retryable(err) {
		t.Errorf("the call in flight got: %v", err)
	}
	await(t, func() error {
		now := pods(t, serverNamespace, "sealbox-postgres")[0]
		if !ready(now) || now.Status.ContainerStatuses[0].RestartCount == database.Status.ContainerStatuses[0].RestartCount {
			return errors.New("PostgreSQL has not restarted")
		}
		return nil
	})
	v.wantAfterwards(t, c, false)
}

// addKey begins a rotation as docs/deployment.md has it, and returns the new public key.
func (r *release) addKey(t *testing.T) receipt.Key {
	cmd := exec.Command("sh", "-ec", `
		"$0" key generate >key-2.pem
		openssl pkey -in key-2.pem -pubout
		kubectl -n sealbox patch secret sealbox-keys -p "{\"data\": {\"key-2.pem\": \"$(base64 -w0 key-2.pem)\"}}" >/dev/null`, testkit.Binary(t))
	cmd.Dir = t.TempDir()
	public := output(t, cmd)
	keys, err := receipt.ParseKeys([]byte(public))
	if err != nil {
		t.Fatal(err)
	}
	r.pem += "\n" + public
	return keys[0]
}

// upgrade rolls the release over to shared Pods and a new key, under load.
func (r *release) upgrade(t *testing.T) {
	key := r.addKey(t)
	load, c, old := r.startLoad(t), r.service(t), replicas(t)
	idle := startVictim(t, c, c, 0)
	// Whichever replica goes first is told to stop during one of these.
	var busy []*victim
	for _, pod := range old {
		holder := r.replica(t, pod)
		busy = append(busy, startVictim(t, holder, holder, 25))
	}
	r.helm(t, "-f", "testdata/shared.yaml")
	for _, pod := range replicas(t) {
		if slices.ContainsFunc(old, sameAs(pod)) {
			t.Fatalf("%s was not replaced", pod.Name)
		}
	}
	for _, v := range append(busy, idle) {
		if err := <-v.ended; err != nil {
			t.Errorf("a call was not left to finish: %v", err)
		}
		v.wantAfterwards(t, c, false)
	}
	if listed, err := c.Keys(t.Context()); err != nil || len(listed) != 2 || expect(t, c, "", "", "").Verified.KeyID != key.ID() {
		t.Errorf("the new key is not signing, or the old one is gone: %v, %v", listed, err)
	}
	load.advance()
	load.audit()
}
