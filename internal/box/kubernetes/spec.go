package kubernetes

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/kube"
)

const (
	labelName, labelValue = "app.kubernetes.io/name", "sealbox-box"

	program = "/usr/local/bin/sealbox"
	// privateDir hides the termination log, a file on the node that any user could fill.
	privateDir = "/run/sealbox-pod"
)

// writable are the folders of a plain Pod that its guest can write.
var writable = [...]string{channel.WorkspaceDir, channel.HomeDir, channel.TempDir, channel.SharedDir}

// chooseGuestUID gives a plain Pod's guest a uid of its own, as the kernel
// counts a uid's processes across the node. The range is above any in common use.
func (c *Config) chooseGuestUID() uint32 {
	if c.HostUsers != nil && !*c.HostUsers {
		return channel.GuestUID
	}
	return 0x7f000000 + rand.Uint32N(1<<23)
}

// pod describes a box. Nothing in it is secret: serverKey is a public key.
func (c *Config) pod(image, serverKey string, guestUID uint32) *corev1.Pod {
	pod := &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: labelValue + "-",
			Labels:       merge(c.Labels, map[string]string{labelName: labelValue}),
			Annotations:  maps.Clone(c.Annotations),
		},
		Spec: corev1.PodSpec{
			RestartPolicy:                 corev1.RestartPolicyNever,
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			Hostname:                      "sealbox",
			DNSPolicy:                     corev1.DNSNone,
			DNSConfig:                     &corev1.PodDNSConfig{Nameservers: []string{"127.0.0.1"}},
			HostUsers:                     c.HostUsers,
			PriorityClassName:             c.PriorityClassName,
			ImagePullSecrets:              c.ImagePullSecrets,
			NodeSelector:                  c.NodeSelector,
			Tolerations:                   c.Tolerations,
			Affinity:                      c.Affinity,
			Containers: []corev1.Container{{
				Name:                   "box",
				Image:                  image,
				ImagePullPolicy:        c.ImagePullPolicy,
				Command:                []string{program, "box-pod", serverKey},
				WorkingDir:             "/",
				Resources:              c.Resources,
				TerminationMessagePath: privateDir + "/termination-log",
				SecurityContext:        c.security(),
			}},
		},
	}
	if c.RuntimeClassName != "" {
		pod.Spec.RuntimeClassName = &c.RuntimeClassName
	}
	c.addScratch(pod, privateDir, false)
	if c.shared() {
		c.addScratch(pod, channel.TempDir, false)
		return pod
	}
	for _, folder := range writable {
		c.addScratch(pod, folder, false)
	}
	c.addScratch(pod, "/dev/mqueue", true) // a file made there would be a queue that outlives its call
	addUser(pod, guestUID)
	return pod
}

func (c *Config) security() *corev1.SecurityContext {
	security := &corev1.SecurityContext{
		RunAsUser:                new(int64(0)),
		RunAsGroup:               new(int64(0)),
		ReadOnlyRootFilesystem:   new(true),
		AllowPrivilegeEscalation: new(false),
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		Capabilities: &corev1.Capabilities{
			Drop: []corev1.Capability{"ALL"},
			// To run a guest under another uid, to kill it, and to reach its files.
			Add: []corev1.Capability{"SETUID", "SETGID", "KILL", "CHOWN", "DAC_OVERRIDE", "FOWNER"},
		},
	}
	if c.shared() {
		// The runtime's profiles refuse mount and pivot_root. Guests still get sealbox's own filter.
		security.Capabilities.Add = append(security.Capabilities.Add, "SYS_ADMIN")
		security.SeccompProfile.Type = corev1.SeccompProfileTypeUnconfined
		security.AppArmorProfile = &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined}
	}
	return security
}

func (c *Config) addScratch(pod *corev1.Pod, folder string, readOnly bool) {
	name := fmt.Sprint("scratch-", len(pod.Spec.Volumes))
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: new(c.ScratchSize.DeepCopy())},
	}})
	mount(pod, corev1.VolumeMount{Name: name, MountPath: folder, ReadOnly: readOnly})
}

// addUser names the guest's uid, which no image can know, through annotations.
func addUser(pod *corev1.Pod, uid uint32) {
	files := &corev1.DownwardAPIVolumeSource{}
	for _, file := range []struct{ name, text string }{
		{"passwd", fmt.Sprintf("root:x:0:0:root:/:/bin/sh\nsandbox:x:%d:%[1]d:sandbox:%s:/bin/sh\n", uid, channel.HomeDir)},
		{"group", fmt.Sprintf("root:x:0:\nsandbox:x:%d:\n", uid)},
	} {
		annotation := "sealbox.dev/" + file.name
		pod.Annotations = merge(pod.Annotations, map[string]string{annotation: file.text})
		files.Items = append(files.Items, corev1.DownwardAPIVolumeFile{
			Path: file.name, FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + annotation + "']"},
		})
		mount(pod, corev1.VolumeMount{Name: "user", MountPath: "/etc/" + file.name, SubPath: file.name, ReadOnly: true})
	}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "user", VolumeSource: corev1.VolumeSource{DownwardAPI: files}})
}

func mount(pod *corev1.Pod, volume corev1.VolumeMount) {
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, volume)
}

func merge(under, over map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, under)
	maps.Copy(all, over)
	return all
}

// ownedBy has Kubernetes delete a box with its replica. That cannot cross namespaces.
func ownedBy(pod *corev1.Pod, replica kube.Identity) {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: replica.Name, UID: types.UID(replica.UID)}}
}

// checkAdmitted refuses a Pod to which a webhook has added what a guest might
// reach, such as a mesh's sidecar or a cloud identity's token.
func checkAdmitted(asked, got *corev1.Pod) error {
	const cure = ": exempt box Pods from the admission webhook that does this"
	spec := got.Spec
	switch {
	case len(spec.Containers) != 1 || len(spec.InitContainers) != 0:
		return errors.New("the cluster added a container to a box Pod" + cure)
	case !reflect.DeepEqual(spec.Containers[0].VolumeMounts, asked.Spec.Containers[0].VolumeMounts):
		return errors.New("the cluster changed what is mounted in a box Pod" + cure)
	case spec.HostNetwork || spec.HostPID || spec.HostIPC || spec.ShareProcessNamespace != nil && *spec.ShareProcessNamespace:
		return errors.New("the cluster made a box Pod share a namespace" + cure)
	case asked.Spec.RuntimeClassName != nil && !reflect.DeepEqual(spec.RuntimeClassName, asked.Spec.RuntimeClassName):
		return errors.New("the cluster changed a box Pod's RuntimeClass" + cure)
	}
	return nil
}
