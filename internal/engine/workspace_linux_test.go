package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
)

func TestADeepTreeCanBeDeleted(t *testing.T) {
	r := shared(t)
	id := r.memory()
	// The guest's limit on descriptors is half of the orchestrator's.
	r.prints(id, `import os, resource
os.mkdir('d')
for i in range(min(2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1] + 100, 25_000)):
    os.mkdir('t'); os.rename('d', 't/d'); os.rename('t', 'd')
os.symlink('/workspace', 'd/link')
open('stays', 'w').close()`, "")
	r.ok(r.RemoveFile(t.Context(), ann, id, "d"))
	r.prints(id, "print(os.listdir())", "['stays']")
}

func TestATreeGivesWayToAFile(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.files()
		r.prints(id, `import os
for folder in 'd/a/b/c', 'd/a/e', 'd/f':
    os.makedirs(folder); open(folder + '/file', 'w').close(); os.chmod(folder, 0)`, "")
		r.ok(r.RemoveFile(t.Context(), ann, id, "d"))
		r.put(id, "d", "a file")
		r.prints(id, "import os; print(os.listdir(), open('d').read())", "['d'] a file")
	})
}

func TestABackgroundWriterCannotFailACall(t *testing.T) {
	r := shared(t)
	id := r.memory()
	defer func() { r.ok(r.DeleteSandbox(t.Context(), ann, id)) }()
	r.prints(id, `import contextlib, os
if os.fork() == 0:
    while True:
        with contextlib.suppress(OSError):
            os.close(os.open('a', os.O_CREAT))`, "")
	for i := range 200 {
		content := fmt.Sprint(i)
		got := r.do(id, client.Request{Code: "print(open('a').read(), end='')", Files: []client.InputFile{{Path: "a", Content: content}}})
		r.equal("a call", []any{got.Stdout, got.Generation}, []any{content, 1})
	}
}

func TestLongPathsCannotSwellAReceipt(t *testing.T) {
	r := shared(t)
	id := r.files()
	// As JSON each file's path has 6,005 bytes.
	const kept = 4 << 20 / 6005
	got := r.run(id, `import os
for i in range(3): os.mkdir('\1' * 250); os.chdir('\1' * 250)
for i in range(800): open('\1' * 249 + f'{i:06}', 'w').close()`)
	r.equal("the files", []any{got.Truncated["files"].Kept, got.Truncated["files"].Total}, []any{kept, 800})
	r.equal("the files kept", len(strings.Fields(r.list(id))), 800)
	got = r.run(id, "import shutil; shutil.rmtree('\\1' * 250)")
	r.equal("the paths removed", len(got.signed.Observed.Removed), 3+(4<<20-9009)/6005) // the folders' have 9,009 together
	r.equal("what is left", r.list(id), "")
}
