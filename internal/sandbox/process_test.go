package sandbox

import (
	"testing"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A second hold on the sandbox would keep the first from storing the process's end.
func TestASandboxStaysLoadedUntilItsProcessesHaveEnded(t *testing.T) {
	s := &Sandbox{ID: "one"}
	r := &Registry{held: map[string]*Sandbox{s.ID: s}}
	for _, running := range []int32{1, 0} {
		s.running.Store(running)
		if r.forget(s, false); len(r.held) != int(running) {
			t.Errorf("with %d running, %d are held", running, len(r.held))
		}
	}
}

func TestAKillForTheServersMemoryHasItsReason(t *testing.T) {
	var seen receipt.Observed
	if describeEnd(&seen, box.Outcome{Signal: 9, Stop: box.StopServerMemory}); seen.Status != "killed" || seen.Reason != "server_memory" {
		t.Errorf("it ended as %+v", seen)
	}
}
