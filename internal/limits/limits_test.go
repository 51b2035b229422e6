package limits

import (
	"slices"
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
	want := client.Limits{TimeoutSeconds: 0.5, MemoryMiB: 1024, Processes: 3, WorkspaceMiB: 1024, WorkspaceEntries: 250_000, OutputBytes: 8 << 20}
	if got := Fill(client.Limits{TimeoutSeconds: 0.5, Processes: 3}, Defaults()); got != want {
		t.Errorf("got %+v", got)
	}
}
