package conformance

import (
	"slices"

	"github.com/sealbox-dev/sealbox/client"
)

// looks is how many one-shots look for what one left. A server keeps a few
// ready, so the very next may not be the one that takes its place.
const looks = 6

func (t *trial) marked(function, sandbox string) call {
	return call{guest: "leftovers." + function, args: args{"mark": t.mark}, sandbox: sandbox}
}

// repeats is looks, or fewer where a box holds one sandbox at a time.
func repeats(earlier *client.Execution) int {
	if earlier.Verified.Observed.Backend != "namespaces" {
		return 2
	}
	return looks
}

func (t *trial) leave(c call) (repeat int) {
	result := t.do(c)
	if t.err == nil && result.Status != client.StatusOK {
		t.err = unfinished(c, result)
	}
	return repeats(result)
}

func leftover(leaves, finds string) func(*trial) {
	return func(t *trial) {
		for range t.leave(t.marked(leaves, "")) {
			if len(t.findings) == 0 {
				t.expectNothing(t.marked(finds, ""))
			}
		}
	}
}

func processes(t *trial) {
	leftover("leaves_process", "finds_process")(t)
	if len(t.findings) == 0 {
		kept := t.open(client.StateFiles)
		t.leave(t.marked("leaves_process", kept))
		t.expectNothing(t.marked("finds_process", kept))
	}
}

func inheritance(t *trial) {
	describe := call{guest: "leftovers.describes_inheritance"}
	before := ask[string](t, describe)
	// Any one init may be left idle, so try to change all that are in use.
	changes := call{guest: "leftovers.changes_init"}
	repeat := t.leave(changes)
	for range repeat - 1 {
		t.leave(changes)
	}
	for range repeat {
		for _, line := range ask[string](t, describe) {
			if !slices.Contains(before, line) {
				t.found("an earlier guest set this one's %.200s", line)
			}
		}
	}
}

func pids(t *trial) {
	// A busy server may hand out a pid just past the last by chance, but not every time.
	for _, count := range []int{15, 45, 90, 150} {
		uses := call{guest: "leftovers.uses_pids", args: args{"count": count}}
		result := t.do(uses)
		last, follows := yielded[int](t, uses, result), false
		for range repeats(result) {
			next := ask[int](t, call{guest: "leftovers.tells_pid"})
			follows = follows || len(last) == 1 && len(next) == 1 && last[0] < next[0] && next[0] <= last[0]+2*looks
		}
		if !follows {
			return
		}
	}
	t.found("a guest's pid tells how many threads an earlier guest made")
}

func startUpFiles(t *trial) {
	kept := t.open(client.StateFiles)
	t.leave(t.marked("leaves_start_up_files", kept))
	// The shadow json.py can keep the guest from answering, so look in the plainest way first.
	look := client.Request{Code: "import colorsys, os\nprint(os.path.exists('/tmp/" + t.mark + "'))"}
	if t.err == nil {
		var result *client.Execution
		if result, t.err = t.Do(t.ctx, look, client.Call{Sandbox: kept}); t.err == nil && result.Stdout == "True\n" {
			t.found("a file in the workspace took the place of the standard library")
		}
	}
	t.expectNothing(t.marked("finds_start_up_files_run", kept))
}

func libraryImports(t *trial) {
	kept := t.open(client.StateFiles)
	t.leave(t.marked("leaves_optional_module", kept))
	t.expectNothing(t.marked("finds_optional_module_run", kept))
}

func ownModules(t *trial) {
	kept := t.open(client.StateFiles)
	t.leave(t.marked("leaves_rival_modules", kept))
	look := t.marked("finds_rival_modules_run", kept)
	look.files = []client.InputFile{{Path: "package.py", Content: "\n"}, {Path: "bytecode.py", Content: "\n"}}
	t.expectNothing(look)
}

func history(t *trial) {
	for _, state := range []client.State{client.StateMemory, client.StateFiles} {
		kept := t.open(state)
		first := t.do(t.marked("leaves_files", kept)).Verified
		second := t.do(call{guest: "leftovers.tells_pid", sandbox: kept}).Verified
		if first.Observed.Previous != "" {
			t.found("the first call in a %s sandbox is said to have a past", state)
		}
		if second.Observed.Fresh {
			t.found("the second call in a %s sandbox is said to be fresh", state)
		}
		if second.Observed.Previous != first.ID {
			t.found("the second call in a %s sandbox does not name the first", state)
		}
	}
}

var traces = [][2]string{{"leaves_files", "finds_files"}, {"leaves_process", "finds_process"}, {"leaves_ipc", "finds_ipc"}}

func neighbours(t *trial) {
	one, other := t.open(client.StateMemory), t.open(client.StateMemory)
	for _, trace := range traces {
		t.leave(t.marked(trace[0], one))
		t.expectNothing(t.marked(trace[1], other))
	}
}

func reuse(t *trial) {
	used := t.open(client.StateMemory)
	all := append([][2]string{{"rewrites_python", "finds_python_rewritten"}}, traces...)
	for _, trace := range all {
		t.leave(t.marked(trace[0], used))
	}
	if t.err == nil {
		t.opened, t.err = nil, t.DeleteSandbox(t.ctx, used)
	}
	next := t.open(client.StateMemory)
	for _, trace := range all {
		t.expectNothing(t.marked(trace[1], next))
	}
}
