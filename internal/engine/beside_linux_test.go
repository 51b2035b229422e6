package engine_test

import (
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// slowUpload returns once an upload has passed its checks. It is stored when finish is called.
func (r rig) slowUpload(id, path, content string) (finish func()) {
	body, sender := io.Pipe()
	stored := make(chan error)
	go func() { stored <- second(r.PutFile(r.t.Context(), ann, id, sandbox.Upload{Path: path, Content: body})) }()
	testkit.Must(io.WriteString(sender, content))
	return func() {
		r.t.Helper()
		r.ok(sender.Close())
		r.ok(<-stored)
	}
}

const awaitGo = "import os, time\nprint(flush=True)\nwhile not os.path.exists('go'): time.sleep(0.02)\n"

func TestAnUploadWinsOverTheInputsOfARunningCell(t *testing.T) {
	r := shared(t)
	for _, test := range []struct{ upload, input, notKept string }{{"a", "a/b", "a/b"}, {"a", "a/b/c", "a/b/c"}, {"a/b", "a", "a"}, {"a", "a", ""}} {
		id := r.memory()
		finish := r.slowUpload(id, test.upload, "uploaded")
		running := r.begin(t.Context(), engine.Call{Sandbox: id, Request: client.Request{
			Code: awaitGo + fmt.Sprintf("print(open(%q).read())", test.upload), Files: []client.InputFile{{Path: test.input}, {Path: "other", Content: "given"}},
		}})
		finish()
		r.put(id, "go", "")
		got := testkit.Must(running.wait())
		r.equal("what the cell read", got.Stdout, "\nuploaded\n")
		r.equal("the files", r.list(id), test.upload+" go other")
		r.equal("their content", []string{r.read(id, test.upload), r.read(id, "other")}, "[uploaded given]")
		r.equal("what is not kept", got.replaced(), test.notKept)
	}
}

func (a answer) replaced() string {
	var paths []string
	for _, lost := range a.NotKept {
		if lost.Reason == "replaced" {
			paths = append(paths, lost.Path)
		}
	}
	return strings.Join(paths, " ")
}

func TestAnUploadWinsOverAFolderThatWasMadeMeanwhile(t *testing.T) {
	r := shared(t)
	id := r.memory()
	finish := r.slowUpload(id, "a", "uploaded")
	r.awaitOutput(r.start(id, "mkdir a; touch a/b; echo; cat"))
	finish()
	r.equal("the file", r.read(id, "a"), "uploaded")
	r.equal("what is not kept", r.prints(id, "print(open('a').read())", "uploaded").replaced(), "a a/b")
}

func TestACellKeepsItsLowerWorkspaceLimitBesideUploads(t *testing.T) {
	r := shared(t)
	const fill = awaitGo + `
def fits(write):
    try: write()
    except OSError: return False
    return True
print(os.path.getsize('up'), fits(lambda: open('big', 'wb').write(bytes(2 << 20))), fits(lambda: [os.mkdir(str(i)) for i in range(50)]))`
	for _, size := range []int{10, 3 << 20} { // the second is itself past the cell's limit
		id := r.memory()
		running := r.begin(t.Context(), engine.Call{Sandbox: id, Request: client.Request{Code: fill, Limits: client.Limits{WorkspaceMiB: 1, WorkspaceEntries: 20}}})
		r.put(id, "up", strings.Repeat("x", size))
		r.equal("a process", *testkit.Must(follow(t.Context(), r.start(id, "touch go"))).ExitCode, 0)
		r.equal("what the cell printed", testkit.Must(running.wait()).Stdout, fmt.Sprintln("\n"+fmt.Sprint(size), "False False"))
		r.prints(id, "print(fits(lambda: open('big', 'wb').write(bytes(2 << 20))))", "True")
	}
}

func TestSignalsInAPausedSandboxSpareItsOtherProcesses(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.memory()
		// To free so many small pages takes more time than a frozen sandbox may use.
		large := r.start(id, `exec python3 -c "
import ctypes, os, time
ctypes.CDLL(None).prctl(41, 1, 0, 0, 0) # no huge pages
held = b'x' * (200 << 20)
for _ in range(10):
    if not os.fork(): held.count(b'y', 0, 1); time.sleep(600)
print(flush=True); time.sleep(600)"`)
		r.awaitOutput(large)
		ticking, other := r.start(id, "while :; do echo; sleep 0.05; done"), r.start(id, "cat")
		r.ok(second(r.Pause(t.Context(), ann, id, false)))
		r.ok(r.Tell(t.Context(), ann, id, large, sandbox.Order{Signal: syscall.SIGKILL}))
		r.equal("the killed process", testkit.Must(follow(t.Context(), large)).Status, client.StatusKilled)
		printed := ticking.AsStarted().Output
		r.ok(r.Tell(t.Context(), ann, id, ticking, sandbox.Order{Signal: syscall.SIGCONT}))
		time.Sleep(2500 * time.Millisecond) // for the watchdog to look
		r.equal("the output of a paused process", ticking.AsStarted().Output, printed)
		r.equal("which run", []bool{ticking.Running(), other.Running()}, []bool{true, true})
		r.prints(id, "print(1)", "1")
		r.ok(r.Tell(t.Context(), ann, id, other, sandbox.Order{Close: true}))
		r.equal("the other process", testkit.Must(follow(t.Context(), other)).Status, client.StatusExited)
	})
}

func TestATenantsWatchesAreBounded(t *testing.T) {
	r := shared(t)
	id := r.files()
	var last *sandbox.FileWatcher
	for range 1024 {
		last = testkit.Must(r.WatchFiles(t.Context(), ann, id, ".", false))
		defer last.Close()
	}
	r.refused(second(r.WatchFiles(t.Context(), ann, id, ".", false)), client.CodeBusy, "stop watching")
	last.Close()
	testkit.Must(r.WatchFiles(t.Context(), ann, id, ".", false)).Close()
}

func TestACellCannotLowerTheLimitsThatItSharesWithProcesses(t *testing.T) {
	r := shared(t)
	id := r.memory()
	p := r.start(id, "cat")
	for _, lower := range []client.Limits{{MemoryMiB: 200}, {Processes: 8}} {
		r.refused(second(r.try(t.Context(), engine.Call{Sandbox: id, Request: client.Request{Code: "pass", Limits: lower}})), client.CodeConflict, "while processes run")
	}
	r.ok(r.Tell(t.Context(), ann, id, p, sandbox.Order{Close: true}))
	testkit.Must(follow(t.Context(), p))
	r.equal("a call once they have ended", r.do(id, client.Request{Code: "pass", Limits: client.Limits{Processes: 8}}).Status, client.StatusOK)
}
