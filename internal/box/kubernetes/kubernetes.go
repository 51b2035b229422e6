// Package kubernetes is the backend whose boxes are Pods.
//
// The server makes a key pair for each Pod, and puts the public half in the
// Pod's arguments. The Pod's PID 1 makes its own, and logs the public half,
// which the server reads through the Kubernetes API. The server then dials the
// Pod, and each end holds the other to its key. A Pod takes one connection,
// ever, and exits when that closes or never comes.
//
// A plain Pod serves one sandbox, under a uid of its own. A shared Pod, which
// must be allowed to make namespaces, holds a box of the namespaces backend.
package kubernetes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/kube"
)

// The protections of the outer wall.
const (
	ProtectionPod          = "pod"            // with one container, and nothing added to it
	ProtectionRuntimeClass = "runtime_class:" // and its name
)

// Backend starts boxes in a cluster whose Pods this process can dial.
type Backend struct {
	config  *Config
	version string
	python  string
	pods    *kube.Pods

	stopSweeping func()
	sweeping     sync.WaitGroup

	mu    sync.Mutex
	image *image // set by Environment
}

// An image is what the configured name stood for when it was described.
type image struct {
	name        string // by digest, where the runtime gave one that can be pulled
	id          string
	environment *environment.Environment
}

// New returns the backend that ConfigVariable describes. The box image must
// have the given version of sealbox. Its Python is by default the python3 on its PATH.
func New(version, python string) (*Backend, error) {
	config, err := configFromEnvironment()
	if err != nil {
		return nil, err
	}
	pods, err := kube.Connect(config.Namespace)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	b := &Backend{config: config, version: version, python: python, pods: pods, stopSweeping: cancel}
	b.sweeping.Go(func() { sweepUntil(ctx, pods) })
	return b, nil
}

// Name is the backend's name in flags and receipts.
func (*Backend) Name() string { return "kubernetes" }

// Shape depends on whether Pods may make namespaces.
func (b *Backend) Shape() box.Shape {
	if !b.config.shared() {
		return box.Shape{Capacity: 1, SingleUse: true, NoNetwork: true, Elsewhere: true}
	}
	// At its limit a Pod may be ended whole, so an eighth is left for what grows between two looks.
	return box.Shape{Capacity: b.config.SandboxesPerPod, Elsewhere: true, Memory: b.config.Resources.Limits.Memory().Value() / 8 * 7}
}

// Close stops the sweep.
func (b *Backend) Close() error {
	b.stopSweeping()
	b.sweeping.Wait()
	return nil
}

// Environment describes the box image, which is this backend's one environment.
// The first call starts a Pod to find out.
func (b *Backend) Environment(ctx context.Context) (*environment.Environment, error) {
	image, err := b.described(ctx)
	if err != nil {
		return nil, err
	}
	return image.environment, nil
}

func (b *Backend) described(ctx context.Context) (*image, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.image != nil {
		return b.image, nil
	}
	pod, err := b.launch(ctx, b.config.Image, taskDescribe)
	if err != nil {
		return nil, err
	}
	_ = pod.Close() // what is left, the sweep collects
	env := pod.answer.Environment
	if env == nil {
		return nil, errors.New("the box image did not describe its Python")
	}
	// The image's digest covers more than Python's files do: bash and the C libraries.
	env.Digest = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "sealbox image 1\n%s\n%s\n", digestOf(pod.imageID()), env.Digest)))
	b.image = &image{name: pin(b.config.Image, pod.imageID()), id: pod.imageID(), environment: env}
	return b.image, nil
}

// pin names an image by digest, so that a tag that moves changes no box. An
// image that was loaded by hand has no digest that a node could pull.
func pin(name, id string) string {
	repository, _, _ := strings.Cut(name, "@")
	if colon := strings.LastIndex(repository, ":"); colon > strings.LastIndex(repository, "/") {
		repository = repository[:colon]
	}
	if resolved, digest, ok := strings.Cut(id, "@"); ok && strings.HasSuffix("/"+resolved, "/"+repository) {
		return repository + "@" + digest
	}
	return name
}

func digestOf(imageID string) string { return imageID[strings.LastIndex(imageID, "@")+1:] }

// Start makes a Pod, and returns once its orchestrator is listening.
func (b *Backend) Start(ctx context.Context, env *environment.Environment) (*box.Conn, error) {
	image, err := b.described(ctx)
	if err != nil {
		return nil, err
	}
	if env.Digest != image.environment.Digest {
		return nil, fmt.Errorf("the kubernetes backend cannot run the environment %q: its one environment is the box image", env.Name)
	}
	task := taskPlain
	if b.config.shared() {
		task = taskShared
	}
	pod, err := b.launch(ctx, image.name, task)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(image.name, "@") && digestOf(pod.imageID()) != digestOf(image.id) {
		_ = pod.Close()
		return nil, fmt.Errorf("the image %s has changed since the server described it: restart the server", image.name)
	}
	protections := []string{ProtectionPod}
	if class := pod.spec.Spec.RuntimeClassName; class != nil {
		protections = append(protections, ProtectionRuntimeClass+*class)
	}
	return &box.Conn{
		Stream:      pod,
		Walls:       pod.answer.Walls,
		GuestUID:    pod.answer.GuestUID,
		Seccomp:     pod.answer.Seccomp,
		Protections: slices.Concat(protections, pod.answer.Protections),
		OutOfMemory: pod.outOfMemory,
		Explain:     pod.explain,
	}, nil
}
