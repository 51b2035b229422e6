package sandbox

import (
	"fmt"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/testkit"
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

func TestTheTableHoldsATenantToItsBounds(t *testing.T) {
	var table processTable
	for i := range mostRunning + 1 {
		if err := table.reserve("full"); (err == nil) != (i < mostRunning) {
			t.Fatalf("process %d: %v", i, err)
		}
	}
	run := func(tenant, sandbox string, count int, bytes int64) {
		for range count {
			p := &Process{tenant: tenant, sandboxID: sandbox, outputs: map[string]*heldOutput{"stdout": {}, "stderr": {}}}
			p.outputs["stdout"].fileSize.Store(bytes)
			testkit.Check(t, table.reserve(tenant))
			table.add(p)
			table.end(p)
		}
	}
	run("one", "crowded", mostEndedInSandbox+1, 0)
	run("two", "large", 5, mostEndedBytes/3)
	for i := range mostEnded + 1 {
		run("three", fmt.Sprint(i), 1, 0)
	}
	for sandbox, want := range map[string]int{"crowded": mostEndedInSandbox, "large": 3, "0": 0, "1": 1} {
		if got := len(table.of(sandbox)); got != want {
			t.Errorf("the sandbox %s has %d ended processes, not %d", sandbox, got, want)
		}
	}
	table.of("large")[0].endedAt = time.Now().Add(-endedFor - time.Second)
	if table.prune("crowded"); len(table.of("large")) != 2 || len(table.of("crowded")) != 0 {
		t.Error("an old process is still known, or one of a sandbox that has gone")
	}
}

func TestUnreadEventsAreBoundedForATenant(t *testing.T) {
	s := &Sandbox{registry: new(Registry)}
	first, second := &FileWatcher{sandbox: s, Folder: "d"}, &FileWatcher{sandbox: s, Folder: "d"}
	for range mostEvents {
		first.add(FileEvent{Path: "d/f"})
	}
	second.add(FileEvent{Path: "d/f"})
	if events, err := second.take(); err == nil {
		t.Errorf("past the bound a watcher got %v, and no error", events)
	}
	testkit.Must(first.take())
	if first.add(FileEvent{Path: "d/f"}); len(testkit.Must(first.take())) != 1 {
		t.Error("events that were read still count")
	}
}

func TestAKillForTheServersMemoryHasItsReason(t *testing.T) {
	var seen receipt.Observed
	if describeEnd(&seen, box.Outcome{Signal: 9, Stop: box.StopServerMemory}); seen.Status != "killed" || seen.Reason != "server_memory" {
		t.Errorf("it ended as %+v", seen)
	}
}
