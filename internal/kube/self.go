package kube

import (
	"os"

	corev1 "k8s.io/api/core/v1"
)

// Identity tells a Pod from a later one with the same name.
type Identity struct {
	Namespace, Name, UID string
}

// Self is the Pod that this process runs in, as the chart's variables give it.
func Self() (Identity, bool) {
	self := Identity{os.Getenv("SEALBOX_POD_NAMESPACE"), os.Getenv("SEALBOX_POD_NAME"), os.Getenv("SEALBOX_POD_UID")}
	return self, self.Namespace != "" && self.Name != "" && self.UID != ""
}

// Finished reports whether a Pod will never run again.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
