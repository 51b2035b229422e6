// Package cluster_test checks what is under deploy. The tests with the build
// tag cluster need a real one, which the script run starts.
package cluster_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/sealbox-dev/sealbox/internal/box/kubernetes"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func chart() string { return filepath.Join(testkit.Root(), "deploy/helm/sealbox") }

func helm(t *testing.T, args ...string) (string, error) {
	cmd := exec.Command(testkit.Need(t, "helm"), append(args, "--kube-version=1.34.0")...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

const images = "image.server=server:1,image.box=box:1"

// rendered holds a release's manifests, by "Kind name".
type rendered map[string]string

func render(t *testing.T, args ...string) rendered {
	t.Helper()
	output, err := helm(t, append([]string{"template", "-n", "team", "prod", chart(), "--set", images}, args...)...)
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	all := rendered{}
	for text := range strings.SplitSeq(output, "\n---\n") {
		var object metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(text), &object); err != nil {
			t.Fatal(err)
		}
		all[object.Kind+" "+object.Name] = text
	}
	return all
}

func object[T any](t *testing.T, all rendered, name string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(all[name]), &value); err != nil || all[name] == "" {
		t.Fatalf("%s is missing or malformed: %v", name, err)
	}
	return value
}

// variables returns the servers' environment, with Kubernetes's escape undone.
func variables(t *testing.T, all rendered) map[string]string {
	found := map[string]string{}
	for _, variable := range object[appsv1.Deployment](t, all, "Deployment prod-sealbox").Spec.Template.Spec.Containers[0].Env {
		found[variable.Name] = strings.ReplaceAll(variable.Value, "$$", "$")
	}
	return found
}

func boxConfig(t *testing.T, all rendered) *kubernetes.Config {
	config, err := kubernetes.ParseConfig(variables(t, all)[kubernetes.ConfigVariable])
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestChartPassesLint(t *testing.T) {
	if output, err := helm(t, "lint", "--strict", chart(), "--set", images); err != nil {
		t.Fatal(output)
	}
}

func TestChartDefaults(t *testing.T) {
	all := render(t)
	for _, name := range []string{"PodDisruptionBudget prod-sealbox", "HorizontalPodAutoscaler prod-sealbox", "Service prod-sealbox"} {
		object[map[string]any](t, all, name)
	}
	object[appsv1.StatefulSet](t, all, "StatefulSet prod-sealbox-postgres")

	config := boxConfig(t, all)
	namespace := object[corev1.Namespace](t, all, "Namespace "+config.Namespace)
	if level := namespace.Labels["pod-security.kubernetes.io/enforce"]; level != "baseline" || config.SandboxesPerPod != 1 {
		t.Errorf("boxes hold %d sandboxes, under the level %q", config.SandboxesPerPod, level)
	}

	policy := object[networkingv1.NetworkPolicy](t, all, "NetworkPolicy prod-sealbox-boxes")
	if spec := policy.Spec; policy.Namespace != config.Namespace || len(spec.PolicyTypes) != 2 || len(spec.Egress) > 0 ||
		len(spec.Ingress) != 1 || len(spec.Ingress[0].From) != 1 || spec.Ingress[0].From[0].PodSelector == nil {
		t.Errorf("the boxes' policy lets more through than the servers: %+v", policy)
	}
	for label, value := range policy.Spec.PodSelector.MatchLabels {
		if config.Labels[label] != value {
			t.Errorf("the policy selects %s=%s, which boxes lack", label, value)
		}
	}

	var grants []string
	for name := range all {
		if kind, _, _ := strings.Cut(name, " "); kind == "Role" || kind == "ClusterRole" {
			role := object[rbacv1.Role](t, all, name)
			for _, rule := range role.Rules {
				grants = append(grants, strings.Join(slices.Concat([]string{kind, role.Namespace}, rule.Resources, rule.Verbs), " "))
			}
		}
	}
	slices.Sort(grants)
	want := []string{"Role  pods get", "Role team-prod-boxes pods create get list watch delete", "Role team-prod-boxes pods/log get"}
	if !slices.Equal(grants, want) {
		t.Errorf("the servers are granted %q", grants)
	}

	mounted := t.TempDir()
	for name, content := range object[corev1.Secret](t, all, "Secret prod-sealbox-keys").Data {
		if err := os.WriteFile(filepath.Join(mounted, name), content, 0o400); err != nil {
			t.Fatal(err)
		}
	}
	ring, err := keys.Load(mounted)
	if err == nil {
		_, err = ring.Signer()
	}
	if err != nil {
		t.Errorf("the chart's key cannot sign: %v", err)
	}
}

func TestChartWithAnOperatorsOwnParts(t *testing.T) {
	const policy = "\ufeff# $(HOME) {{ . }}\r\n"
	file := filepath.Join(t.TempDir(), "policy.toml")
	if err := os.WriteFile(file, []byte(policy), 0o600); err != nil {
		t.Fatal(err)
	}
	all := render(t, "-f", "testdata/own.yaml", "--set-file", "policy="+file)
	for name := range all {
		if kind, _, _ := strings.Cut(name, " "); slices.Contains([]string{"Secret", "StatefulSet", "Namespace", "PersistentVolumeClaim", "HorizontalPodAutoscaler"}, kind) {
			t.Errorf("the chart still makes the %s", name)
		}
	}
	if got := object[corev1.ConfigMap](t, all, "ConfigMap prod-sealbox-policy").BinaryData["policy.toml"]; string(got) != policy {
		t.Errorf("the policy became %q", got)
	}
	if config := boxConfig(t, all); config.Namespace != "own-boxes" || config.RuntimeClassName != "gvisor" ||
		config.SandboxesPerPod != 64 || *config.HostUsers || config.Annotations["note"] != `"$(PGPASSWORD)": x` {
		t.Errorf("the boxes' settings became %+v", config)
	}
	deployment := all["Deployment prod-sealbox"]
	if strings.Contains(deployment, "$(PGPASSWORD)") && !strings.Contains(deployment, "$$(PGPASSWORD)") {
		t.Error("Kubernetes would expand a variable in an annotation")
	}

	got := variables(t, all)
	for name, want := range map[string]string{"SEALBOX_MAX_QUEUE": "2000000", "SEALBOX_PRELOAD": "numpy,pandas"} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
	// A variable that is no setting would be ignored without a word.
	help, err := exec.Command(testkit.Binary(t), "serve", "--help").Output()
	if err != nil {
		t.Fatal(err)
	}
	for name := range got {
		setting, isOurs := strings.CutPrefix(name, "SEALBOX_")
		isFlag := isOurs && !strings.HasPrefix(setting, "POD_") && !slices.Contains([]string{"HOME", "KEYS", "KUBERNETES_BOXES"}, setting)
		if flag := "--" + strings.ToLower(strings.ReplaceAll(setting, "_", "-")); isFlag && !strings.Contains(string(help), flag+" ") {
			t.Errorf("the chart sets %s, but serve has no %s", name, flag)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	for value, cause := range map[string]string{
		"image.box=":                  "set image.box",
		"image.server=":               "set image.server",
		"box.sandboxesPerPod=0":       "sandboxesPerPod",
		"box.runtimeClass=gvisor":     "runtimeClass",
		"settings.backend=namespaces": "settings.backend is set by the chart",
	} {
		if output, err := helm(t, "template", chart(), "--set", images, "--set", value); err == nil || !strings.Contains(output, cause) {
			t.Errorf("%s: got %v, %.300s", value, err, output)
		}
	}
}
