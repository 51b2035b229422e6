package kubernetes

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func parsed(t *testing.T, text string) *Config {
	t.Helper()
	config, err := ParseConfig(text)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestConfigErrorsNameTheirCause(t *testing.T) {
	for text, cause := range map[string]string{
		"namespace: a":                   "image is required",
		"{image: a, privileged: true}":   `unknown field "privileged"`,
		"{image: a, sandboxesPerPod: 0}": "from 1 to 256",
		"{image: a, scratchSize: 0}":     "scratchSize",
	} {
		if _, err := ParseConfig(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %s", text, err, cause)
		}
	}
	if config := parsed(t, "\ufeffimage: a\r\nnamespace: b\r\n"); config.Image != "a" || config.Namespace != "b" {
		t.Errorf("with a BOM and CRLF: %+v", config)
	}
}

func TestBoxPodsAreGivenNothing(t *testing.T) {
	for _, text := range []string{"{image: a}", "{image: a, sandboxesPerPod: 8}"} {
		spec := parsed(t, text).pod("a", "key", 7).Spec
		box := spec.Containers[0]
		if *spec.AutomountServiceAccountToken || *spec.EnableServiceLinks || len(box.Env)+len(box.EnvFrom) > 0 {
			t.Errorf("%s: a box has a token, links or variables", text)
		}
		if s := box.SecurityContext; s.Privileged != nil || *s.AllowPrivilegeEscalation || !*s.ReadOnlyRootFilesystem || box.Resources.Limits.Memory().IsZero() {
			t.Errorf("%s: a box has %v and %v", text, s, box.Resources)
		}
		for _, volume := range spec.Volumes {
			if volume.DownwardAPI == nil && (volume.EmptyDir == nil || volume.EmptyDir.SizeLimit.IsZero()) {
				t.Errorf("%s: a box has the volume %v", text, volume)
			}
		}
		if slices.Contains(box.SecurityContext.Capabilities.Add, "SYS_ADMIN") != (spec.HostUsers != nil && !*spec.HostUsers) {
			t.Errorf("%s: SYS_ADMIN and a user namespace must go together", text)
		}
	}
}

func TestPlainPodsDoNotShareAUID(t *testing.T) {
	config, seen := parsed(t, "image: a"), map[uint32]bool{}
	for range 100 {
		uid := config.chooseGuestUID()
		if seen[uid] = true; uid < 1<<30 || uid >= 1<<31 {
			t.Fatalf("the uid %d is in common use, or is negative to some programs", uid)
		}
	}
	if len(seen) < 90 {
		t.Errorf("100 Pods have %d uids", len(seen))
	}
}

func TestWhatAWebhookAddsIsRefused(t *testing.T) {
	asked := parsed(t, "{image: a, runtimeClassName: gvisor}").pod("a", "key", 7)
	if err := checkAdmitted(asked, asked.DeepCopy()); err != nil {
		t.Fatal(err)
	}
	for name, change := range map[string]func(*corev1.Pod){
		"sidecar":        func(p *corev1.Pod) { p.Spec.Containers = append(p.Spec.Containers, corev1.Container{}) },
		"init container": func(p *corev1.Pod) { p.Spec.InitContainers = []corev1.Container{{}} },
		"token":          func(p *corev1.Pod) { mount(p, corev1.VolumeMount{MountPath: "/var/run/secrets/cloud"}) },
		"host's network": func(p *corev1.Pod) { p.Spec.HostNetwork = true },
		"other runtime":  func(p *corev1.Pod) { p.Spec.RuntimeClassName = nil },
	} {
		got := asked.DeepCopy()
		if change(got); checkAdmitted(asked, got) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestImagesArePinnedByDigest(t *testing.T) {
	for _, test := range [][3]string{
		{"example.com:5000/box:1", "example.com:5000/box@sha256:ab", "example.com:5000/box@sha256:ab"},
		{"team/box", "example.com/team/box@sha256:ab", "team/box@sha256:ab"},
		{"box:1", "example.com/sandbox@sha256:ab", "box:1"},
		{"box:1", "sha256:ab", "box:1"},
	} {
		if got := pin(test[0], test[1]); got != test[2] {
			t.Errorf("%q: got %s", test, got)
		}
	}
}

func TestOnlyAbandonedPodsAreOrphans(t *testing.T) {
	now := time.Now()
	pod := func(phase corev1.PodPhase, age, ended time.Duration) *corev1.Pod {
		p := &corev1.Pod{Status: corev1.PodStatus{Phase: phase}}
		p.CreationTimestamp = metav1.NewTime(now.Add(-age))
		if ended > 0 {
			state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(now.Add(-ended))}}
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{State: state}}
		}
		return p
	}
	for name, test := range map[string]struct {
		pod    *corev1.Pod
		orphan bool
	}{
		"running":    {pod(corev1.PodRunning, time.Hour, 0), false},
		"starting":   {pod(corev1.PodPending, time.Minute, 0), false},
		"just ended": {pod(corev1.PodFailed, time.Hour, time.Second), false},
		"ended":      {pod(corev1.PodSucceeded, time.Minute, time.Minute), true},
		"stuck":      {pod(corev1.PodPending, time.Hour, 0), true},
	} {
		if orphaned(test.pod, now) != test.orphan {
			t.Errorf("%s: want orphaned = %t", name, test.orphan)
		}
	}
}
