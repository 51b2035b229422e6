package limits

import (
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestTheTableHasEveryLimit(t *testing.T) {
	var listed []string
	for _, l := range All {
		listed = append(listed, l.Name)
	}
	if slices.Sort(listed); !slices.Equal(listed, slices.Sorted(receipt.LimitNames())) {
		t.Errorf("the table has %v", listed)
	}
	want := client.Limits{TimeoutSeconds: 0.5, MemoryMiB: 1024, Processes: 3, WorkspaceMiB: 1024, WorkspaceEntries: 250_000, OutputBytes: 8 << 20, ToolWaitSeconds: 300}
	if got := Fill(client.Limits{TimeoutSeconds: 0.5, Processes: 3}, Defaults()); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestAnOperatorsLimitsMoveTheBuiltInOnes(t *testing.T) {
	s := Server{Defaults: client.Limits{MemoryMiB: 8192, CPUSeconds: 5}, Max: client.Limits{Processes: 10}}
	if err := s.Complete(); err != nil || s.Max.MemoryMiB != 8192 || s.Defaults.Processes != 10 || s.Max.CPUSeconds != 0 {
		t.Fatalf("%+v, %v", s, err)
	}
	made := s.ForSandbox(client.Limits{MemoryMiB: 64})
	if made.TimeoutSeconds != 0 || made.WorkspaceMiB != 1024 {
		t.Errorf("a sandbox has %+v", made)
	}
	if call, err := s.ForCall(client.Limits{TimeoutSeconds: 100}, made); err != nil || call.MemoryMiB != 64 || call.TimeoutSeconds != 100 || call.CPUSeconds != 5 {
		t.Errorf("a call has %+v, %v", call, err)
	}
	if _, err := s.ForCall(client.Limits{MemoryMiB: 65}, made); err == nil || !strings.Contains(err.Error(), "the sandbox's limit of 64") {
		t.Errorf("a call above its sandbox: %v", err)
	}
}
