package testkit

import "testing"

// Backends are those that run on this machine. Kubernetes has test/cluster.
var Backends = []string{"namespaces", "gvisor"}

// NeedBackend may skip for want of runsc. One that is there and does not work is a failure.
func NeedBackend(t testing.TB, backend string) {
	t.Helper()
	if backend == "gvisor" {
		Need(t, "runsc")
	}
}

// OnEachBackend runs a subtest for each backend.
func OnEachBackend(t *testing.T, test func(t *testing.T, backend string)) {
	for _, backend := range Backends {
		t.Run(backend, func(t *testing.T) {
			NeedBackend(t, backend)
			test(t, backend)
		})
	}
}
