//go:build cluster && linux

package cluster_test

import (
	"testing"

	"github.com/sealbox-dev/sealbox/client"
)

// sharedMemory has sandboxes outgrow their Pods. They begin small, so those of one replica share one.
func (r *release) sharedMemory(t *testing.T) {
	c := r.service(t)
	var sandboxes []string
	for range 10 {
		sandbox := open(t, c, client.StateMemory)
		defer c.DeleteSandbox(t.Context(), sandbox) //nolint:errcheck // it expires
		expect(t, c, sandbox, "held = b''", "")
		sandboxes = append(sandboxes, sandbox)
	}
	for _, sandbox := range sandboxes {
		expect(t, c, sandbox, "held += b'x' * 600_000_000", "")
	}
	moved := false
	for _, sandbox := range sandboxes {
		moved = expect(t, c, sandbox, "print(len(held))", "600000000\n").Restored || moved
	}
	if !moved {
		t.Error("no Pod was full")
	}
}
