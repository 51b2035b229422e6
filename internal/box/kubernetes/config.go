package kubernetes

import (
	"errors"
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"
)

// ConfigVariable holds a Config, as YAML or JSON.
const ConfigVariable = "SEALBOX_KUBERNETES_BOXES"

// maxSandboxes is what the namespaces backend, which runs in a shared Pod, allows a box.
const maxSandboxes = 256

// Config is all that an operator chooses about box Pods. What keeps a guest in
// is not among it.
type Config struct {
	Namespace string `json:"namespace"` // by default the server's own
	Image     string `json:"image"`     // has a Python, and this release of sealbox in /usr/local/bin

	// SandboxesPerPod above 1 lets a Pod make namespaces, which Pod Security's
	// baseline does not allow.
	SandboxesPerPod int `json:"sandboxesPerPod"`
	// HostUsers is by default false for a Pod that makes namespaces, so that its
	// capabilities hold in a user namespace only.
	HostUsers *bool `json:"hostUsers"`
	// ScratchSize bounds each of a plain Pod's writable folders.
	ScratchSize resource.Quantity `json:"scratchSize"`

	Resources         corev1.ResourceRequirements   `json:"resources"`
	RuntimeClassName  string                        `json:"runtimeClassName"`
	PriorityClassName string                        `json:"priorityClassName"`
	ImagePullPolicy   corev1.PullPolicy             `json:"imagePullPolicy"`
	ImagePullSecrets  []corev1.LocalObjectReference `json:"imagePullSecrets"`
	NodeSelector      map[string]string             `json:"nodeSelector"`
	Tolerations       []corev1.Toleration           `json:"tolerations"`
	Affinity          *corev1.Affinity              `json:"affinity"`
	Labels            map[string]string             `json:"labels"`
	Annotations       map[string]string             `json:"annotations"`
}

func (c *Config) shared() bool { return c.SandboxesPerPod > 1 }

func configFromEnvironment() (*Config, error) {
	text := os.Getenv(ConfigVariable)
	if strings.TrimSpace(text) == "" {
		return nil, fmt.Errorf(`the kubernetes backend needs a box image: set %s='image: IMAGE', or install the Helm chart`, ConfigVariable)
	}
	config, err := ParseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ConfigVariable, err)
	}
	return config, nil
}

// ParseConfig refuses unknown fields, and fills in the defaults.
func ParseConfig(text string) (*Config, error) {
	c := &Config{SandboxesPerPod: 1, ScratchSize: resource.MustParse("1Gi")}
	if err := yaml.UnmarshalStrict([]byte(text), c); err != nil {
		return nil, errors.New(strings.Join(strings.Fields(err.Error()), " "))
	}
	switch {
	case c.Image == "":
		return nil, errors.New("image is required")
	case c.SandboxesPerPod < 1 || c.SandboxesPerPod > maxSandboxes:
		return nil, fmt.Errorf("sandboxesPerPod must be from 1 to %d", maxSandboxes)
	case c.ScratchSize.Sign() <= 0:
		return nil, errors.New("scratchSize must be above zero")
	}
	if c.HostUsers == nil && c.shared() {
		c.HostUsers = new(false)
	}
	if c.Resources.Limits.Memory().IsZero() {
		if c.Resources.Limits == nil {
			c.Resources.Limits = corev1.ResourceList{}
		}
		// A sandbox's default memory and workspace, and room for the zygotes.
		c.Resources.Limits[corev1.ResourceMemory] = resource.MustParse("2560Mi")
	}
	return c, nil
}
