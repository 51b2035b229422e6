package kubernetes

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sealbox-dev/sealbox/internal/kube"
	"github.com/sealbox-dev/sealbox/internal/pinned"
)

const (
	startTimeout = 5 * time.Minute // time enough to add a node and pull the image
	dialTimeout  = 15 * time.Second
	apiTimeout   = 15 * time.Second
	pollInterval = 50 * time.Millisecond
)

// A pod is a started box, and the connection to it.
type pod struct {
	net.Conn
	pods   *kube.Pods
	spec   *corev1.Pod
	answer answer

	broken atomic.Bool   // the connection has failed
	ending func() ending // asks Kubernetes why, once

	closing  sync.Once
	closeErr error
}

func (b *Backend) launch(ctx context.Context, image string, task task) (*pod, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	order := order{Version: b.version, Task: task, Python: b.python, GuestUID: b.config.chooseGuestUID()}
	asked := b.config.pod(image, hex.EncodeToString(public), order.GuestUID)
	if self, ok := kube.Self(); ok && self.Namespace == b.pods.Namespace {
		ownedBy(asked, self)
	}
	p := &pod{pods: b.pods}
	p.ending = sync.OnceValue(p.awaitEnding)
	if p.spec, err = b.pods.Create(ctx, asked); err != nil {
		return nil, fmt.Errorf("creating a box Pod: %w", err)
	}
	if err = checkAdmitted(asked, p.spec); err == nil {
		err = p.connect(ctx, private, order)
	}
	if err != nil {
		_ = p.Close()
		return nil, fmt.Errorf("the box Pod %s/%s did not start: %w", b.pods.Namespace, p.spec.Name, err)
	}
	return p, nil
}

func (p *pod) connect(ctx context.Context, key ed25519.PrivateKey, order order) error {
	if err := p.awaitRunning(ctx); err != nil {
		return err
	}
	podKey, err := p.awaitKey(ctx)
	if err != nil {
		return err
	}
	secure, err := pinned.Config(key, podKey)
	if err != nil {
		return err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAlive}, Config: secure}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(p.spec.Status.PodIP, port))
	if err != nil {
		return fmt.Errorf("%w: the server must be able to reach port %s of box Pods", err, port)
	}
	p.Conn = conn
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if err := send(conn, order); err != nil {
		return err
	}
	if err := receive(conn, &p.answer); err != nil {
		return fmt.Errorf("%w: %s", err, p.ending().words)
	}
	if p.answer.Error != "" {
		return errors.New(p.answer.Error)
	}
	return nil
}

func (p *pod) awaitRunning(ctx context.Context) (err error) {
	p.spec, err = p.pods.Await(ctx, p.spec, func(pod *corev1.Pod) bool {
		return running(pod) || kube.Finished(pod) || hopeless(pod)
	})
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", describe(p.spec), err)
	case !running(p.spec):
		return errors.New(describe(p.spec) + p.lastWords(ctx))
	}
	return nil
}

func (p *pod) awaitKey(ctx context.Context) (ed25519.PublicKey, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	for pause := pollInterval; ; pause = min(2*pause, time.Second) {
		log, err := p.pods.Log(ctx, p.spec.Name)
		if key, ok := keyInLog(log); ok {
			return key, nil
		}
		if errors.Is(err, kube.ErrNotFound) {
			return nil, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, fmt.Errorf("its log, %q, has no public key: %w", log, cmp.Or(err, ctx.Err()))
		}
	}
}

func (p *pod) imageID() string { return container(p.spec).ImageID }

// Close ends the Pod's PID 1, and with it every guest, and deletes the Pod.
func (p *pod) Close() error {
	p.closing.Do(func() {
		if conn, ok := p.Conn.(*tls.Conn); ok {
			_ = conn.NetConn().Close() // TLS's own Close would wait for a peer that does not read
		}
		ctx, cancel := context.WithTimeout(context.Background(), apiTimeout)
		defer cancel()
		p.closeErr = p.pods.Delete(ctx, p.spec.Name)
	})
	return p.closeErr
}

func (p *pod) Read(data []byte) (int, error) {
	n, err := p.Conn.Read(data)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		p.broken.Store(true)
	}
	return n, err
}

// An ending is Kubernetes's account of a Pod whose connection broke.
type ending struct {
	outOfMemory bool
	words       string
}

// awaitEnding waits for the kubelet, which notices after the connection does.
func (p *pod) awaitEnding() ending {
	ctx, cancel := context.WithTimeout(context.Background(), apiTimeout)
	defer cancel()
	pod, err := p.pods.Get(ctx, p.spec.Name)
	if err == nil {
		pod, err = p.pods.Await(ctx, pod, func(pod *corev1.Pod) bool { return !running(pod) || pod.DeletionTimestamp != nil })
	}
	switch {
	case errors.Is(err, kube.ErrNotFound), err == nil && pod.DeletionTimestamp != nil:
		return ending{words: "its Pod was deleted"}
	case err != nil:
		return ending{words: fmt.Sprintf("Kubernetes did not say why (%v)", err)}
	}
	ended := container(pod).State.Terminated
	return ending{ended != nil && ended.Reason == "OOMKilled", describe(pod) + p.lastWords(ctx)}
}

func (p *pod) outOfMemory() bool { return p.broken.Load() && p.ending().outOfMemory }

func (p *pod) explain(err error) error {
	if !p.broken.Load() {
		return err
	}
	return fmt.Errorf("%w: %s", err, p.ending().words)
}

// lastWords is what PID 1 logged besides its key. No guest can write there.
func (p *pod) lastWords(ctx context.Context) string {
	log, _ := p.pods.Log(ctx, p.spec.Name)
	lines := slices.DeleteFunc(strings.Split(log, "\n"), func(line string) bool { return line == "" || strings.HasPrefix(line, keyLine) })
	if len(lines) == 0 {
		return ""
	}
	return fmt.Sprintf(": %q", strings.Join(lines, " "))
}

func container(pod *corev1.Pod) corev1.ContainerStatus {
	if len(pod.Status.ContainerStatuses) == 0 {
		return corev1.ContainerStatus{}
	}
	return pod.Status.ContainerStatuses[0]
}

func running(pod *corev1.Pod) bool {
	return container(pod).State.Running != nil && pod.Status.PodIP != "" && !kube.Finished(pod)
}

// hopeless reports a Pod that would wait until somebody mends the configuration.
func hopeless(pod *corev1.Pod) bool {
	state := container(pod).State
	return state.Terminated != nil || state.Waiting != nil && slices.Contains([]string{
		"ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError",
	}, state.Waiting.Reason)
}

// describe says why a Pod is not running, in Kubernetes's words.
func describe(pod *corev1.Pod) string {
	state := container(pod).State
	words := []string{"the Pod is", cmp.Or(string(pod.Status.Phase), "new"), pod.Status.Reason, pod.Status.Message}
	if ended := state.Terminated; ended != nil {
		words = append(words, fmt.Sprintf("(%s, exit code %d)", ended.Reason, ended.ExitCode), ended.Message)
	} else if waiting := state.Waiting; waiting != nil {
		words = append(words, "("+waiting.Reason+")", waiting.Message)
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			words = append(words, "("+condition.Reason+")", condition.Message)
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}
