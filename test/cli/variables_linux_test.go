package cli_test

import (
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func (u *user) says(args string, parts ...string) {
	u.t.Helper()
	said := u.run("sealbox", strings.Fields(args)...)
	for _, part := range parts {
		if !strings.Contains(said, part) {
			u.t.Errorf("%s: %q is not in\n%s", args, part, said)
		}
	}
}

func TestRunAndVerifyTellOfSavedVariables(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	c, _ := newClient(t)
	id := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{State: client.StateVariables})).ID
	notebook := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{State: client.StateMemory})).ID
	save := func(name, sandbox, code string) {
		u.write(name, string(testkit.Must(c.RunIn(t.Context(), sandbox, client.Request{Code: code})).JSON))
	}
	save("first", id, "x = 1")
	save("alone", id, "numbers = (n for n in [])")
	save("loads", id, "x")
	save("notebook", notebook, "1")

	u.says("verify alone --self-contained", "demands met: self-contained", "files were inputs", `lost     "numbers"`, "  saved  ")
	u.says("verify alone --self-contained --json", "files were inputs")
	u.says("verify loads --self-contained=false", "the saved variables of earlier calls", "no demands")
	u.refuses("loaded the variables", "loads", "--self-contained")
	u.refuses(`"memory"`, "notebook", "--self-contained")
	u.refuses("not fresh", "alone", "--fresh")
	if got := u.try("sealbox", "run", "--server", server(t).URL, "--sandbox", id, "-c", "more = (n for n in [])"); !strings.Contains(got.stderr, `"more" was lost`) {
		t.Errorf("got %+v", got)
	}
}

func TestGoClientAndVerifyFollowAFork(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	c, token := newClient(t)
	ctx := t.Context()
	parent := testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{State: client.StateMemory})).ID
	first := testkit.Must(c.RunIn(ctx, parent, client.Request{Code: "x = 1"}))
	if paused, resumed := testkit.Must(c.Pause(ctx, parent)), testkit.Must(c.Resume(ctx, parent)); paused.Status != client.Paused || resumed.Status != client.Running {
		t.Errorf("it was %s, and then %s", paused.Status, resumed.Status)
	}
	forks := testkit.Must(c.Fork(ctx, parent, client.ForkRequest{Count: 2}))
	snapshot := testkit.Must(c.CreateSnapshot(ctx, parent, client.SnapshotRequest{Metadata: map[string]string{"step": "1"}}))
	restored := testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{Snapshot: snapshot.ID}))
	saveChain := func(name, sandbox string) {
		u.write(name, fetch(t, token, "GET", "/api/v1/sandboxes/"+sandbox+"/receipts", ""))
	}
	saveChain("parent", parent)
	testkit.Must(c.RunIn(ctx, parent, client.Request{Code: "x = 2"}))
	saveChain("later", parent)

	for _, id := range []string{forks[0].ID, forks[1].ID, restored.ID} {
		run := testkit.Must(c.RunIn(ctx, id, client.Request{Code: "print(x)"}))
		history := testkit.Must(c.History(ctx, run.Verified))
		if run.Stdout != "1\n" || !run.Restored || history[0].ID != first.Verified.ID || history[len(history)-2].Kind != receipt.KindForked {
			t.Errorf("got %s, after %d receipts", run.JSON, len(history)-1)
		}
		saveChain("copy", id)
		u.says("verify parent copy", "unbroken from the sandbox's start", "paused at", "parent   "+parent, "  restored ")
		u.says("verify copy", "unbroken from a fork")
		u.refuses("not made at that receipt", "later", "copy")
	}
	u.says("verify copy", "snapshot "+snapshot.ID)

	var listed []string
	for found, err := range c.FindSnapshots(ctx, snapshot.Metadata) {
		testkit.Check(t, err)
		listed = append(listed, found.ID)
	}
	if len(listed) != 1 || testkit.Must(c.Snapshot(ctx, listed[0])).Sandbox != parent {
		t.Errorf("the snapshots are %q", listed)
	}
	testkit.Check(t, c.DeleteSnapshot(ctx, snapshot.ID))
	for left := range c.Snapshots(ctx) {
		t.Errorf("%+v is left", left)
	}
}
