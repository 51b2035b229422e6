package kubernetes

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sealbox-dev/sealbox/internal/pinned"
)

// mockCluster admits each Pod with a change, and counts deletions. The paths
// that succeed are tested on a real cluster, by test/cluster/run.
func mockCluster(t *testing.T, change func(*corev1.Pod)) (*Backend, *atomic.Int32) {
	deleted, api := new(atomic.Int32), http.NewServeMux()
	api.HandleFunc("POST /api/v1/namespaces/boxes/pods", func(w http.ResponseWriter, r *http.Request) {
		var pod corev1.Pod
		_ = json.NewDecoder(r.Body).Decode(&pod)
		pod.Name = "box"
		change(&pod)
		_ = json.NewEncoder(w).Encode(pod)
	})
	api.HandleFunc("DELETE /api/v1/namespaces/boxes/pods/box", func(w http.ResponseWriter, _ *http.Request) {
		deleted.Add(1)
		fmt.Fprint(w, "{}")
	})
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf("{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", file)
	t.Setenv(ConfigVariable, "{image: a, namespace: boxes}")
	backend, err := New("1", "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = backend.Close() })
	return backend, deleted
}

func TestAPodThatCannotServeIsExplainedAndDeleted(t *testing.T) {
	for cause, change := range map[string]func(*corev1.Pod){
		"added a container": func(p *corev1.Pod) { p.Spec.Containers = append(p.Spec.Containers, corev1.Container{}) },
		"(ImagePullBackOff) no such tag": func(p *corev1.Pod) {
			waiting := &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: "no such tag"}
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: waiting}}}
		},
		"Failed OutOfpods": func(p *corev1.Pod) { p.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfpods"} },
	} {
		backend, deleted := mockCluster(t, change)
		if _, err := backend.Environment(t.Context()); err == nil || !strings.Contains(err.Error(), cause) || deleted.Load() != 1 {
			t.Errorf("%s: got %v and %d deletions", cause, err, deleted.Load())
		}
	}
}

func TestAPodTakesOneConnectionFromItsServerAlone(t *testing.T) {
	key := func(seed byte) ed25519.PrivateKey {
		return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
	}
	secure := func(own, peer ed25519.PrivateKey) *tls.Config {
		config, err := pinned.Config(own, peer.Public().(ed25519.PublicKey))
		if err != nil {
			t.Fatal(err)
		}
		return config
	}
	pod, server, stranger := key(1), key(2), key(3)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	podConfig := secure(pod, server)
	go func() {
		if conn, err := acceptOnce(t.Context(), listener, podConfig); err == nil {
			fmt.Fprint(conn, "served")
			conn.Close()
		}
	}()
	served := func(caller ed25519.PrivateKey) bool {
		conn, err := tls.Dial("tcp", listener.Addr().String(), secure(caller, pod))
		if err != nil {
			return false
		}
		defer conn.Close()
		said, _ := io.ReadAll(conn)
		return string(said) == "served"
	}
	if served(stranger) {
		t.Fatal("a stranger was served")
	}
	if !served(server) {
		t.Fatal("a stranger used the Pod up")
	}
	if _, err := listener.Accept(); err == nil {
		t.Error("the Pod still listens")
	}
}

func TestAGreetingIsBounded(t *testing.T) {
	if err := receive(strings.NewReader("\xff\xff\xff\xff"), new(answer)); err == nil || !strings.Contains(err.Error(), "too long") {
		t.Errorf("got %v", err)
	}
}
