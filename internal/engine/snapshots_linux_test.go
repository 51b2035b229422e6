package engine_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func (r rig) fork(id string, count int) (ids []string) {
	r.t.Helper()
	forks, err := r.Fork(r.t.Context(), ann, id, engine.NewForks{Request: client.ForkRequest{Count: count}})
	r.ok(err)
	for _, fork := range forks {
		ids = append(ids, fork.ID)
		r.t.Cleanup(func() { _ = r.DeleteSandbox(context.Background(), ann, fork.ID) })
	}
	return ids
}

// onDisk counts the bytes of the blobs, each once however many names it has.
func (r rig) onDisk() (total int64) {
	seen := map[uint64]bool{}
	for _, path := range testkit.Must(filepath.Glob(filepath.Join(r.config.BlobDir, "workspaces", "*", "*"))) {
		if info, err := os.Stat(path); err == nil && !seen[info.Sys().(*syscall.Stat_t).Ino] {
			seen[info.Sys().(*syscall.Stat_t).Ino], total = true, total+info.Size()
		}
	}
	return total
}

func TestForksAreApartAndLeaveTheirParentAsItWas(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		for _, state := range []client.State{client.StateVariables, client.StateMemory} {
			parent := r.create(client.SandboxRequest{State: state, Env: map[string]string{"A": "a"}})
			last := r.prints(parent, "import os, random\nx, rng = [1], random.Random()\nopen('f', 'w').write('1')\nos.link('f', 'g')", "")
			forks, drawn := r.fork(parent, 2), map[string]bool{}
			history := r.wantChain(parent, "execution")
			for i, id := range append(forks, parent) {
				got := r.prints(id, fmt.Sprintf("x.append(%d)\nwith open('f', 'a') as f: f.write('%[1]d')\nprint(x, open('g').read(), os.environ['A'])\nrng.random(), random.random()", i), fmt.Sprintf("[1, %d] 1%[1]d a", i))
				r.equal("restored and fresh", []any{got.Restored, got.signed.Observed.Fresh}, []any{state == client.StateMemory && id != parent, false})
				for number := range strings.FieldsSeq(string(got.Value["text/plain"])) {
					drawn[number] = true
				}
			}
			r.equal("the random numbers that differ", len(drawn), 6)
			chain := r.wantChain(forks[0], "forked", "execution")
			seen := chain[0].Observed
			r.equal("the fork's start", []any{seen.Parent, seen.ParentSandbox, seen.Tree}, []any{last.signed.ID, parent, last.signed.Observed.Tree})
			r.ok(receipt.CheckChain(append(history, chain...)))
			if receipt.CheckChain(append(r.wantChain(parent, "execution", "execution"), chain...)) == nil {
				t.Error("a fork passes for one that was made later")
			}
		}
	})
}

func TestForksShareFilesUntilTheLastHasGone(t *testing.T) {
	r := own(t)
	parent, content := r.files(), strings.Repeat("x", 1<<20)
	r.put(parent, "big", content)
	r.put(parent, "gone", "soon")
	forks := r.fork(parent, client.MaxForks)
	r.equal("the bytes on the disk", r.onDisk(), 1<<20+4)
	r.ok(r.DeleteSandbox(t.Context(), ann, parent))
	r.ok(r.RemoveFile(t.Context(), ann, forks[0], "gone"))
	r.equal("a sibling's file", r.read(forks[1], "gone"), "soon")

	// So many changes rewrite the manifest whole.
	for range 2 {
		r.prints(forks[0], "import os\nfor i in range(1200): open(str(i), 'w')", "")
		r.prints(forks[0], "import os\nfor i in range(1200): os.remove(str(i))", "")
	}
	next := r.sibling()
	r.equal("the files, loaded anew", next.list(forks[0]), "big")
	grandchild := next.fork(forks[0], 1)[0]
	for _, id := range forks {
		r.ok(next.DeleteSandbox(t.Context(), ann, id))
	}
	r.until("what only the forks had is gone", func() bool { return r.onDisk() == 1<<20 })
	r.equal("the grandchild's file", next.read(grandchild, "big") == content, true)
	r.ok(next.DeleteSandbox(t.Context(), ann, grandchild))
	r.until("nothing is left", func() bool { return r.onDisk() == 0 })
}

func TestASnapshotOutlivesItsSandbox(t *testing.T) {
	r := own(t, func(c *engine.Config) { c.Quotas.TenantSandboxes = 3 })
	id := r.create(client.SandboxRequest{State: client.StateMemory, Metadata: map[string]string{"job": "7"}})
	r.prints(id, "x = 1\nopen('f', 'w').write('x' * 3_000_000);", "")
	r.pause(id)
	take := func() (sandbox.SnapshotInfo, error) {
		return r.CreateSnapshot(t.Context(), ann, id, engine.NewSnapshot{IdempotencyKey: "k"})
	}
	taken := testkit.Must(take())
	r.equal("a repeat", testkit.Must(take()).ID, taken.ID)
	r.equal("the snapshot", []any{taken.Sandbox, taken.Size > 3e6, taken.Metadata, taken.ExpiresAt.IsZero(), r.status(id)}, []any{id, true, "map[job:7]", true, "paused"})
	r.refused(second(r.Fork(t.Context(), ann, id, engine.NewForks{Request: client.ForkRequest{Count: 2}})), client.CodeBusy, "quota of 3")
	r.ok(r.DeleteSandbox(t.Context(), ann, id))

	next := r.sibling()
	from := func(who engine.Principal, request client.SandboxRequest) error {
		request.Snapshot = taken.ID
		return second(next.CreateSandbox(t.Context(), who, engine.NewSandbox{Request: request}))
	}
	r.refused(from(engine.Principal{Owner: store.Owner{Tenant: ann.Tenant}}, client.SandboxRequest{}), client.CodeNotFound, "no such snapshot")
	r.refused(from(ann, client.SandboxRequest{State: client.StateVariables}), client.CodeInvalidRequest, "the snapshot's state is memory")
	r.refused(from(ann, client.SandboxRequest{Limits: client.Limits{WorkspaceMiB: 2}}), client.CodeTooLarge, "workspace_mib")
	copied := next.create(client.SandboxRequest{Snapshot: taken.ID})
	r.ok(next.DeleteSnapshot(t.Context(), ann, taken.ID))
	r.refused(from(ann, client.SandboxRequest{}), client.CodeNotFound, "no such snapshot")
	next.prints(copied, "print(x, len(open('f').read()))", "1 3000000")
	r.equal("what it was made from", next.wantChain(copied, "forked", "execution")[0].Requested.Snapshot, taken.ID)
	listed, _, _ := next.Snapshots(t.Context(), ann, engine.SandboxQuery{})
	r.equal("the list", len(listed), 0)
}

func TestAForkOfVariablesThatCannotBeSavedIsRefused(t *testing.T) {
	r := shared(t)
	id := r.memory()
	r.prints(id, "class Bomb:\n    def __reduce__(self):\n        import os\n        os._exit(7)\nbomb = Bomb()", "")
	r.refused(second(r.Fork(t.Context(), ann, id, engine.NewForks{})), client.CodeConflict, "could not be saved")
	r.equal("a later fork is told of the loss", r.prints(r.fork(id, 1)[0], "", "").StateLost, true)
	for _, count := range []int{-1, client.MaxForks + 1} {
		r.refused(second(r.Fork(t.Context(), ann, id, engine.NewForks{Request: client.ForkRequest{Count: count}})), client.CodeInvalidRequest, "count")
	}
}

func TestASandboxThatIsNearlyFullCanBeForked(t *testing.T) {
	r := shared(t)
	id := r.create(client.SandboxRequest{State: client.StateMemory, Limits: client.Limits{MemoryMiB: 128}})
	r.prints(id, "x = [str(n) for n in range(1_500_000)]", "")
	r.prints(r.fork(id, 1)[0], "print(len(x))", "1500000")
	r.equal("restored", r.prints(id, "print(len(x))", "1500000").Restored, false)
}
