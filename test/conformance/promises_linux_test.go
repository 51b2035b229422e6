package conformance_test

import (
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/conformance"
)

// After each check's guests, the validator of the same tenant must still call
// unsafe code unsafe, and a neighbour must still have its variables.
func TestPromises(t *testing.T) {
	onEachInstallation(t, func(t *testing.T, i *installation) {
		neighbour := open(t, i.client, client.StateMemory)
		run(t, i.client, neighbour, client.Request{Code: "kept = 42"})
		for _, c := range conformance.Checks() {
			t.Run(c.Promise+"/"+c.Name, func(t *testing.T) {
				if err := c.Run(t.Context(), i.target); err != nil {
					t.Errorf("it should be that %s: %v", c.Holds, err)
				}
				if !i.rootless {
					expectUnsafe(t, i.client)
				}
				if got := run(t, i.client, neighbour, client.Request{Code: "print(kept)"}); got.Stdout != "42\n" || got.StateLost {
					t.Errorf("the neighbour got %s", got.JSON)
				}
			})
		}
	})
}
