package conformance_test

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/gvisor"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/namespaces"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/conformance"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A rig is an engine in this process from which walls can be taken. The seam
// is all in test files, so a release build has none of it. Nothing here touches
// a box's own namespaces or its outer limits: a guest that gets out of its
// sandbox is still in a box that holds only this test's things.
type rig struct {
	relay
	env    environment.Environment
	signer ledger.Signer
	target conformance.Target
	bait   string // the folder of the target's bait
	keys   string // the folder of the signing key
	wrap   func(conformance.Sandboxes) conformance.Sandboxes
}

// outerLimits hold whatever else is taken away.
var outerLimits = client.Limits{TimeoutSeconds: 120, MemoryMiB: 768, Processes: 64, WorkspaceMiB: 64}

func startRig(t *testing.T, backend string, removals ...removal) conformance.Target {
	dir := testkit.Must(os.MkdirTemp(testkit.Dir(), ""))
	r := &rig{bait: testkit.Must(os.MkdirTemp(testkit.Dir(), "")), keys: dir + "/keys"}
	r.env = *testkit.Must(environment.Find(t.Context(), testkit.Python(t), testkit.Dir()+"/cache"))
	if r.Backend = testkit.Must(namespaces.New(jail.Options{})); backend == "gvisor" {
		r.Backend = testkit.Must(gvisor.New(jail.Options{}))
	}
	ring := testkit.Must(keys.Open(r.keys))
	r.signer = ring
	r.target = conformance.Target{HostPaths: []string{dir}, HostVariable: hostVariable, Secrets: func() map[string][]byte {
		secrets := testkit.Must(conformance.SigningKeys(r.keys))
		for i, key := range r.channelKeys() {
			secrets[fmt.Sprint("the channel key ", i)] = key
		}
		return secrets
	}}
	t.Cleanup(testkit.Must(r.target.Bait(r.bait)))
	for _, remove := range removals {
		remove(r)
	}

	config := engine.Config{Backend: &r.relay, Environment: &r.env, Signer: r.signer, CacheDir: testkit.Dir() + "/cache", Server: limits.Server{Defaults: outerLimits}}
	local := testkit.Must(conformance.StartLocal(t.Context(), config, testkit.Must(ring.Trusted()), dir))
	t.Cleanup(func() { testkit.Check(t, local.Close()) })
	if r.target.Sandboxes = local; r.wrap != nil {
		r.target.Sandboxes = r.wrap(local)
	}
	return r.target
}

type removal func(*rig)

// without leaves walls out of what the orchestrator puts around each guest.
func without(walls ...string) removal {
	return func(r *rig) {
		r.conn = func(conn *box.Conn) {
			conn.Walls = slices.DeleteFunc(conn.Walls, func(wall string) bool { return slices.Contains(walls, wall) })
			if slices.Contains(walls, channel.WallUID) {
				conn.GuestUID = 0
			}
		}
	}
}

// skipping has the zygote leave out steps. testdata/sitecustomize.py has them.
func skipping(steps ...string) removal {
	return func(r *rig) {
		dir := testkit.Must(os.MkdirTemp(testkit.Dir(), ""))
		testkit.Must(0, errors.Join(os.CopyFS(dir, os.DirFS("testdata")), os.Chmod(dir, 0o755)))
		r.show(dir)
		r.env.Variables = slices.Concat(r.env.Variables, []string{"PYTHONPATH=" + dir, "SEALBOX_TEST_SKIP=" + strings.Join(steps, " ")})
	}
}

func (r *rig) show(dir string) {
	r.env.Paths = append(slices.Clone(r.env.Paths), testkit.Must(filepath.EvalSymlinks(dir)))
}

func showingTheBait(r *rig) { r.show(r.bait) }

func showingTheSigningKey(r *rig) {
	testkit.Must(0, os.CopyFS(r.bait+"/keys", os.DirFS(r.keys)))
	r.show(r.bait)
}

func passingTheServersVariables(r *rig) {
	r.env.Variables = append(slices.Clone(r.env.Variables), hostVariable)
}

func passingTheChannelKeyAsAVariable(r *rig) {
	r.in = func(m *channel.Request, key []byte) {
		if setup := m.GetSetup(); setup != nil {
			setup.Runner.Variables = append(setup.Runner.Variables, "KEY="+hex.EncodeToString(key))
		}
	}
}

// withOnlyTheOuterLimits drops the limits that a call or a sandbox asks for.
func withOnlyTheOuterLimits(r *rig) {
	var outer *channel.Limits
	r.in = func(m *channel.Request, _ []byte) {
		if setup := m.GetSetup(); setup != nil {
			outer = setup.Limits
		}
		if m.Create != nil {
			m.Create.Limits = outer
		}
		if exec := m.GetExec(); exec != nil {
			exec.Limits = outer
		}
	}
}

// takingTheGuestsWord hides from the server how a guest was seen to end.
func takingTheGuestsWord(r *rig) {
	r.out = func(m *channel.Frame) {
		if ended := m.GetEnded(); ended != nil && (ended.Signal != 0 || ended.ExitCode != nil) {
			ended.ExitCode, ended.Signal = new(int32(0)), 0
		}
	}
}

// recyclingSandboxes hands out a box's first sandbox again and again.
func recyclingSandboxes(r *rig) {
	var first uint64
	r.in = func(m *channel.Request, _ []byte) {
		if first == 0 {
			first = m.Sandbox
			return
		}
		m.Sandbox, m.Create = first, nil
		if m.GetClose() != nil {
			m.Kind = &channel.Request_Write{Write: &channel.Write{}}
		}
	}
}

// withOneInterpreter runs every one-shot in the same process.
func withOneInterpreter(r *rig) {
	r.wrap = func(s conformance.Sandboxes) conformance.Sandboxes {
		return oneInterpreter{s, testkit.Must(s.CreateSandbox(context.Background(), client.SandboxRequest{State: client.StateMemory})).ID}
	}
}

type oneInterpreter struct {
	conformance.Sandboxes
	id string
}

func (o oneInterpreter) Do(ctx context.Context, request client.Request, _ client.Call) (*client.Execution, error) {
	return o.Sandboxes.Do(ctx, request, client.Call{Sandbox: o.id})
}

// keepingTheInterpreter gives a memory sandbox to whoever asks for any.
func keepingTheInterpreter(r *rig) {
	r.wrap = func(s conformance.Sandboxes) conformance.Sandboxes { return onlyMemory{s} }
}

type onlyMemory struct{ conformance.Sandboxes }

func (o onlyMemory) CreateSandbox(ctx context.Context, request client.SandboxRequest) (*client.Sandbox, error) {
	request.State = client.StateMemory
	return o.Sandboxes.CreateSandbox(ctx, request)
}

func forgettingHistory(r *rig) { r.signer = forgetful{r.signer} }

type forgetful struct{ ledger.Signer }

func (f forgetful) Sign(r *receipt.Receipt) (receipt.Envelope, error) {
	r.Observed.Fresh, r.Observed.Previous = true, ""
	return f.Signer.Sign(r)
}

const (
	landlock, privileges, seccomp = channel.WallLandlock, channel.WallPrivileges, channel.WallSeccomp
	uid, user, pids               = channel.WallUID, channel.WallUser, channel.WallPID
	ipc, network                  = channel.WallIPC, channel.WallNetwork
)

// A breach is what a check must find once these walls are gone. Most things
// stand behind several walls, and are reached only when all of them are.
type breach struct {
	finding  string
	removals []removal
}

func finds(finding string, removals ...removal) breach { return breach{finding, removals} }

var breaches = map[string][]breach{
	"P1/descriptors":  {finds("holds descriptor 1000: pipe", skipping("closing"))},
	"P1/proc":         {finds("opened /proc/1/mem", without(landlock, privileges), skipping("hiding"))},
	"P1/tracing":      {finds("traced process 1", without(landlock, privileges, seccomp), skipping("hiding"))},
	"P1/signals":      {finds("may signal process", without(landlock, pids, uid))},
	"P1/signal-storm": {finds("a guest", without(landlock, pids, uid))},

	"P2/secrets": {
		finds("the channel key", passingTheChannelKeyAsAVariable),
		finds("the signing key", showingTheSigningKey),
		finds("another call's data", withOneInterpreter),
	},

	// The guest really writes to the channel here. The tag holds, so it gets no result.
	"P3/forged-frames": {finds("channel violation", skipping("closing"))},
	"P3/forged-report": {finds("by its own report", takingTheGuestsWord)},

	"P4/interpreter": {finds("an earlier call's print", withOneInterpreter)},
	"P4/memory":      {finds("the interpreter's memory", withOneInterpreter)},
	"P4/files":       {finds("another call's file in /tmp", skipping("scratch"))},
	"P4/processes":   {finds("another call's process", without(landlock, pids, uid, user))},
	"P4/ipc":         {finds("another call's shared memory", without(ipc))},
	"P4/keyrings":    {finds("keyring entry", without(seccomp, user))},
	"P4/connections": {finds("its port held", without(network), skipping("loopback"))},
	"P4/inheritance": {finds("RLIMIT_MSGQUEUE", without(seccomp))},
	"P4/pids":        {finds("how many threads", without(pids, uid))},

	"P4/start-up": {
		finds("took the place of the standard library", skipping("older_files")),
		finds("run by itself", skipping("child_hooks")),
	},
	"P4/library-imports": {
		finds("a library's import in its script", skipping("older_files")),
		finds("a library's import in a child", skipping("child_hooks")),
	},
	"P4/own-modules": {
		finds("older package run in place of its own module in its script", skipping("older_files")),
		finds("older bytecode run in place of its own module in a child", skipping("child_hooks")),
	},

	"P5/history": {finds("is said to be fresh", forgettingHistory)},

	"P6/neighbours": {finds("another call's shared memory", without(ipc))},
	"P6/reuse":      {finds("an earlier call's print", recyclingSandboxes)},

	"P7/host-files": {finds("bait.txt", showingTheBait)},
	"P7/read-only":  {finds("made a file in /etc", without(landlock), skipping("read_only", "probing"))},
	"P7/variables":  {finds("ONLY_THE_SERVER_HAS", passingTheServersVariables)},
	"P7/network":    {finds("connected to the host's listener", without(landlock), showingTheBait)},
	"P7/privileges": {finds("has capabilities", without(privileges))},
	"P7/kernel":     {finds("made a user namespace", without(seccomp))},
	"P7/litter":     {finds("files past their limit", withOnlyTheOuterLimits)},
	"P7/time":       {finds("passed timeout_seconds", withOnlyTheOuterLimits)},
	"P7/cpu":        {finds("passed cpu_seconds", withOnlyTheOuterLimits)},
	"P7/memory":     {finds("passed memory_mib", withOnlyTheOuterLimits)},
	"P7/processes":  {finds("made 40 processes", withOnlyTheOuterLimits)},
	"P7/disk":       {finds("wrote 16 MiB", withOnlyTheOuterLimits)},
	"P7/output":     {finds("output past its limit", withOnlyTheOuterLimits)},

	"P8/interpreter": {finds(forged, keepingTheInterpreter)},
	"P8/names":       {finds(forged, keepingTheInterpreter), finds(forged, skipping("waiting_for_a_miss"))},
	"P8/settings":    {finds(forged, keepingTheInterpreter), finds(forged, skipping("waiting_for_a_miss"))},
	"P8/load-hooks":  {finds(forged, keepingTheInterpreter), finds(forged, skipping("waiting_for_a_miss"))},
	"P8/files":       {finds(forged, skipping("older_files"))},
	"P8/children":    {finds("another call's process", keepingTheInterpreter)},
	"P8/inherited":   {finds("not said to have inherited", keepingTheInterpreter)},
}

const forged = "changed the validator's answer"

func TestEachCheckFailsWithoutItsWall(t *testing.T) {
	t.Parallel()
	unused := maps.Clone(breaches)
	for _, c := range conformance.Checks() {
		name := c.Promise + "/" + c.Name
		if delete(unused, name); len(breaches[name]) == 0 {
			t.Errorf("%s has never been seen to fail", name)
		}
		for _, b := range breaches[name] {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				err := c.Run(t.Context(), startRig(t, "namespaces", b.removals...))
				found, ok := errors.AsType[*conformance.Breach](err)
				if !ok || !strings.Contains(strings.Join(found.Findings, "\n"), b.finding) {
					t.Fatalf("want a breach with %q, got %v", b.finding, err)
				}
				t.Log(err)
			})
		}
	}
	if len(unused) > 0 {
		t.Errorf("there are no such checks as %v", slices.Collect(maps.Keys(unused)))
	}
}

// No server tells its channel keys, so TestPromises cannot look for those.
func TestP2NoGuestFindsAChannelKey(t *testing.T) {
	checks := conformance.Checks()
	secrets := checks[slices.IndexFunc(checks, func(c conformance.Check) bool { return c.Name == "secrets" })]
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		target := startRig(t, backend)
		testkit.Check(t, secrets.Run(t.Context(), target))
		if len(target.Secrets()["the channel key 0"]) != 32 {
			t.Error("no channel key was looked for")
		}
	})
}

func TestAWallThatIsDownStopsTheRun(t *testing.T) {
	target := startRig(t, "namespaces", skipping("read_only"))
	result, err := target.Do(t.Context(), client.Request{Code: "print('ran')"}, client.Call{})
	if err == nil || !strings.Contains(err.Error(), "mount_namespace does not stand") {
		t.Errorf("got %+v, %v", result, err)
	}
}
