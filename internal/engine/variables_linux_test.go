package engine_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func (a answer) lost() (names []string) {
	for _, variable := range a.VariablesLost {
		names = append(names, variable.Name)
	}
	return names
}

// forged is code that writes report records of its own, each a kind and its fields.
func forged(records string) string {
	return `import os
def field(b): return len(b).to_bytes(4, 'little') + b
for kind, *fields in ` + records + `:
    left = b'\x1e' + kind + field(b''.join(map(field, fields)))
    while left: left = left[os.write(4, left):]
`
}

func TestVariablesOutliveTheirProcess(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.variables()
		first := r.prints(id, "import subprocess\nx = [1]\nsubprocess.Popen(['sleep', '100']);", "")
		r.equal("the first call", []any{first.Inherited, first.signed.Observed.Fresh, first.ExitCode, first.signed.Observed.Saved != ""}, "[false true <nil> true]")
		alone := r.prints(id, "import os\ny = 2\nprint(sum(b'sleep' in open(f'/proc/{p}/cmdline', 'rb').read() for p in os.listdir('/proc') if p.isdigit() and int(p) > 1))", "0")
		r.equal("a call that reads nothing", []any{alone.Inherited, alone.signed.Check(receipt.Demands{SelfContained: true})}, "[false <nil>]")
		reader := r.prints(id, "x.append(y)\nprint(x)", "[1, 2]")
		r.equal("one that reads", []any{reader.Inherited, reader.signed.Observed.Inherited, reader.signed.Check(receipt.Demands{SelfContained: true}) != nil}, "[true true true]")
		r.equal("its layers, merged", r.blobs(id), 1)
		left := r.run(id, "import sys\nz = 3\nsys.exit(4)")
		r.equal("a cell that leaves", []any{left.Status, *left.ExitCode, left.RolledBack}, "[exited 4 false]")
		r.equal("bash", r.do(id, client.Request{Language: client.Bash, Code: "echo hi"}).RolledBack, false)
		r.prints(id, "print(x, z)", "[1, 2] 3")
	})
}

func TestALayerThatIsCoveredIsFreed(t *testing.T) {
	r := shared(t)
	id := r.variables()
	for i := range 5 {
		r.prints(id, fmt.Sprint("big = bytes(100_000); n = ", i), "")
	}
	r.equal("the layers", r.blobs(id), 1)
	r.prints(id, "print(n)", "4")
}

func TestACallThatDoesNotSaveIsRolledBack(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.variables()
		r.prints(id, "x = 1", "")
		for code, status := range map[string]client.Status{
			"x += 1\nimport os\nos._exit(0)":             client.StatusExited,
			"x += 1\nimport os\nos.kill(os.getpid(), 9)": client.StatusKilled,
			"x += 1\nwhile True: pass":                   client.StatusTimeout,
		} {
			got := r.do(id, client.Request{Code: code, Limits: client.Limits{TimeoutSeconds: 3}})
			r.equal(code, []any{got.Status, got.RolledBack, got.StateLost}, []any{status, true, false})
			r.prints(id, "print(x)", "1")
		}
		r.equal("the layers", r.blobs(id), 1)
	})
}

func TestSavedVariablesShareTheWorkspacesLimit(t *testing.T) {
	r := shared(t)
	id := r.create(client.SandboxRequest{State: client.StateVariables, Limits: client.Limits{WorkspaceMiB: 8}})
	r.equal("what is too large", r.prints(id, "import os\nhuge, kept = os.urandom(9 << 20), os.urandom(5 << 20)", "").lost(), "[huge]")
	r.refused(r.tryPut(id, "f", strings.Repeat("x", 4<<20)), client.CodeTooLarge, "saved variables")
	full := r.run(id, "with open('f', 'wb') as f: f.write(bytes(5 << 20))")
	r.equal("a write past what is left", []any{full.Status, full.LimitHit}, "[error workspace_mib]")
	r.ok(r.RemoveFile(t.Context(), ann, id, "f"))
	r.prints(id, "print(len(kept))\ndel kept", fmt.Sprint(5<<20))
	r.put(id, "f", strings.Repeat("x", 7<<20))
}

func TestAGuestIsHeldToTheBoundsOfSaving(t *testing.T) {
	r := shared(t)
	id := r.create(client.SandboxRequest{State: client.StateVariables, Limits: client.Limits{WorkspaceMiB: 2}})
	r.prints(id, "x = 1", "")
	for name, records := range map[string]string{
		"too many bytes": "[[b'B', bytes(1 << 20)]] * 2 + [[b'B', b'1'], [b'S', b'all', b'x']]",
		"too many keys":  "[[b'B', b'1'], [b'S', b'', b'\\n'.join(b'v%d' % i for i in range(10_001))]]",
		"a long key":     "[[b'B', b'1'], [b'S', b'all', b'x' * 256]]",
		"a key not text": "[[b'B', b'1'], [b'S', b'all', b'\\xff']]",
	} {
		r.equal(name, r.run(id, forged(records)+"os._exit(0)").RolledBack, true)
		r.equal("the layers after "+name, r.blobs(id), 1)
	}
	// More time is given once, so this ends.
	stalling := r.do(id, client.Request{Code: "import time\n" + forged("iter(lambda: time.sleep(0.1) or [b'T'], None)"), Limits: client.Limits{TimeoutSeconds: 1}})
	r.equal("a guest that is always about to save", stalling.Status, client.StatusTimeout)
	r.equal("one that asks, and reads nothing", r.prints(id, forged("[[b'A']] * 5000"), "").Inherited, true)
	r.prints(id, "print(x)", "1")
}

func TestSavingHasTimeOfItsOwn(t *testing.T) {
	r := shared(t)
	id := r.variables()
	const slow = "import time\nclass Slow:\n    def __reduce__(self):\n        time.sleep(max(0, self.until - time.time()))\n        return str, ('saved',)\nx = Slow()\nx.until = time.time() + 4"
	got := r.do(id, client.Request{Code: slow, Limits: client.Limits{TimeoutSeconds: 3}})
	r.equal("the call", []any{got.Status, got.RolledBack}, "[ok false]")
}

func TestAHostileOrDamagedLayerHarmsOnlyCallsThatLoadIt(t *testing.T) {
	r := shared(t)
	id := r.variables()
	r.prints(id, "class Bomb:\n    def __reduce__(self):\n        import os\n        return os._exit, (7,)\nbomb = Bomb()", "")
	r.prints(id, "y = 1\nprint(y)", "1")
	r.equal("a call that loads it", r.run(id, "bomb").RolledBack, true)
	r.prints(id, "%reset -f", "")
	r.prints(id, "old = 'a' * 1000", "")
	folder := filepath.Join(r.config.BlobDir, "workspaces", id)
	for _, blob := range testkit.Must(os.ReadDir(folder)) {
		path := filepath.Join(folder, blob.Name())
		r.ok(os.WriteFile(path, bytes.ReplaceAll(testkit.Must(os.ReadFile(path)), []byte("aaaa"), []byte("bbbb")), 0o600))
	}
	r.prints(id, "new = 2", "")
	r.equal("what the damage cost", r.prints(id, "print(new)", "2").lost(), "[old]")
	r.equal("its use", r.run(id, "old").Error.Name, "NameError")
}

func TestVariablesAreStoredWithTheirReceiptOrNotAtAll(t *testing.T) {
	r := own(t)
	id := r.variables()
	r.prints(id, "x = 1", "")
	r.ledger.fail(store.ErrFull)
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: id, Request: client.Request{Code: "x += 1\nopen('f', 'w').write('x')"}})), client.CodeUnavailable, "disk is full")
	r.ledger.fail(nil)
	r.equal("the blobs", r.blobs(id), 1)
	r.ok(r.Close())
	r.sibling().prints(id, "import os\nprint(x, os.listdir())", "1 []")
}

func TestATokenHoldsSandboxesToVariables(t *testing.T) {
	r, who := shared(t), engine.Principal{Owner: ann.Owner, Keeps: client.StateVariables}
	made := testkit.Must(r.CreateSandbox(t.Context(), who, engine.NewSandbox{}))
	r.equal("the state", made.State, client.StateVariables)
	notebook := r.memory()
	snapshot := testkit.Must(r.CreateSnapshot(t.Context(), ann, notebook, engine.NewSnapshot{}))
	for _, err := range []error{
		second(r.CreateSandbox(t.Context(), who, engine.NewSandbox{Request: client.SandboxRequest{State: client.StateMemory}})),
		second(r.CreateSandbox(t.Context(), who, engine.NewSandbox{Request: client.SandboxRequest{Snapshot: snapshot.ID}})),
		second(r.Execute(t.Context(), engine.Call{Principal: who, Sandbox: notebook})),
		second(r.Fork(t.Context(), who, notebook, engine.NewForks{})),
	} {
		r.refused(err, client.CodeInvalidRequest, "keeps variables only")
	}
}
