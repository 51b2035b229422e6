package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/gvisor"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/namespaces"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/sqlite"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var ann = engine.Principal{Owner: store.Owner{Tenant: "acme", Subject: "ann"}}

func cacheDir() string { return filepath.Join(testkit.Dir(), "cache") }

var ring = sync.OnceValue(func() *keys.Ring { return testkit.Must(keys.Open(filepath.Join(testkit.Dir(), "keys"))) })

// A site is an engine with real boxes, a real store and a real key.
type site struct {
	*engine.Engine
	config  engine.Config
	backend *watched
	ledger  *faulty
}

// A rig is a site in the hands of one test.
type rig struct {
	*site
	t testing.TB
}

type option func(*engine.Config)

func newSite(t testing.TB, backend string, cleanup func(func()), options ...option) *site {
	t.Helper()
	dir := testkit.Must(os.MkdirTemp(testkit.Dir(), "site"))
	opened := testkit.Must(sqlite.Open(context.Background(), filepath.Join(dir, "db"), sqlite.Options{}))
	cleanup(func() { _ = opened.Close() })
	var inner box.Backend = testkit.Must(namespaces.New(jail.Options{}))
	if backend == "gvisor" {
		inner = testkit.Must(gvisor.New(jail.Options{}))
	}
	config := engine.Config{
		Backend: &watched{Backend: inner}, Signer: ring(), Store: opened,
		Environment: testkit.Must(environment.Find(context.Background(), testkit.Python(t), cacheDir())),
		BlobDir:     filepath.Join(dir, "blobs"), CacheDir: cacheDir(), Pool: pool.Sizes{Warm: -1},
		Server: limits.Server{Defaults: client.Limits{TimeoutSeconds: 120}},
	}
	return startSite(config, cleanup, options)
}

func startSite(config engine.Config, cleanup func(func()), options []option) *site {
	for _, apply := range options {
		apply(&config)
	}
	var faults *faulty
	if config.Store != nil {
		faults = &faulty{Store: config.Store}
		config.Commit = faults.Commit
	}
	s := &site{Engine: testkit.Must(engine.New(config)), config: config, backend: config.Backend.(*watched), ledger: faults}
	cleanup(func() { _ = s.Close() })
	return s
}

// own starts an engine on the namespaces backend for one test.
func own(t testing.TB, options ...option) rig {
	t.Helper()
	return rig{newSite(t, "namespaces", t.Cleanup, options...), t}
}

// sibling starts another engine on the same store and blobs.
func (r rig) sibling(options ...option) rig {
	config := r.config
	config.Backend = &watched{Backend: r.backend.Backend}
	return rig{startSite(config, r.t.Cleanup, options), r.t}
}

var sites = map[string]*site{}

func sharedOn(t testing.TB, backend string) rig {
	t.Helper()
	testkit.NeedBackend(t, backend)
	if sites[backend] == nil {
		sites[backend] = newSite(t, backend, testkit.AtExit)
	}
	return rig{sites[backend], t}
}

func shared(t testing.TB) rig { return sharedOn(t, "namespaces") }

func onEachBackend(t *testing.T, test func(*testing.T, rig)) {
	testkit.OnEachBackend(t, func(t *testing.T, backend string) { test(t, sharedOn(t, backend)) })
}

// An answer is a result whose receipt has been verified and found in the ledger.
type answer struct {
	*client.Result
	signed *receipt.Receipt
}

func (r rig) try(ctx context.Context, call engine.Call) (answer, error) {
	if call.Principal == (engine.Principal{}) {
		call.Principal = ann
	}
	result, err := r.Execute(ctx, call)
	if err != nil {
		return answer{}, err
	}
	_, signed, err := receipt.OpenResult(testkit.Must(json.Marshal(result)), testkit.Must(ring().Trusted()))
	if err == nil && r.ledger != nil {
		_, err = r.Receipt(context.Background(), call.Principal, signed.ID)
	}
	if err != nil {
		r.t.Errorf("the receipt of %.60q does not hold: %v", call.Request.Code, err)
	}
	return answer{result, signed}, err
}

func (r rig) do(id string, request client.Request) answer {
	r.t.Helper()
	got, err := r.try(r.t.Context(), engine.Call{Sandbox: id, Request: request})
	if err != nil {
		r.t.Fatalf("%.60q: %v", request.Code, err)
	}
	return got
}

func (r rig) run(id, code string) answer {
	r.t.Helper()
	return r.do(id, client.Request{Code: code})
}

// prints runs code, which must reach its end having printed the line.
func (r rig) prints(id, code, line string) answer {
	r.t.Helper()
	got := r.run(id, code)
	if got.Status != client.StatusOK || strings.TrimSuffix(got.Stdout, "\n") != line {
		r.t.Fatalf("%.60q should print %q: %v", code, line, got)
	}
	return got
}

func (a answer) String() string {
	shown := *a.Result
	shown.Receipt = receipt.Envelope{}
	return fmt.Sprintf("%.1500s", testkit.Must(json.Marshal(shown)))
}

func (a answer) paths() string {
	var paths []string
	for _, file := range a.Files {
		paths = append(paths, file.Path)
	}
	return strings.Join(paths, " ")
}

// sleeper prints a line, and then outlasts any test.
const sleeper = "import time\nprint('asleep', flush=True)\ntime.sleep(110)"

// A pending call has printed something, and may still be running.
type pending struct {
	id   string
	wait func() (answer, error)
}

func (r rig) begin(ctx context.Context, call engine.Call) pending {
	r.t.Helper()
	printed := make(chan string, 1)
	var once sync.Once
	call.Events = func(event engine.Event) {
		if event.Type == client.EventStdout {
			once.Do(func() { printed <- event.ID })
		}
	}
	wait := sync.OnceValues(func() (answer, error) {
		defer close(printed)
		return r.try(ctx, call)
	})
	go func() { _, _ = wait() }()
	r.t.Cleanup(func() { _, _ = wait() })
	id, ok := <-printed
	if !ok {
		got, err := wait()
		r.t.Fatalf("the call printed nothing: %v, %v", got, err)
	}
	return pending{id, wait}
}

func (r rig) sleep(id string) pending {
	r.t.Helper()
	return r.begin(r.t.Context(), engine.Call{Sandbox: id, Request: client.Request{Code: sleeper}})
}

func (r rig) create(request client.SandboxRequest) string {
	r.t.Helper()
	made, err := r.CreateSandbox(r.t.Context(), ann, engine.NewSandbox{Request: request})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = r.DeleteSandbox(context.Background(), ann, made.ID) })
	return made.ID
}

func (r rig) files() string  { return r.create(client.SandboxRequest{}) }
func (r rig) memory() string { return r.create(client.SandboxRequest{State: client.StateMemory}) }

func (r rig) variables() string { return r.create(client.SandboxRequest{State: client.StateVariables}) }

func (r rig) tryPut(id, path, content string) error {
	_, err := r.PutFile(r.t.Context(), ann, id, sandbox.Upload{Path: path, Content: strings.NewReader(content)})
	return err
}

func (r rig) put(id, path, content string) {
	r.t.Helper()
	r.ok(r.tryPut(id, path, content))
}

func (r rig) read(id, path string) string {
	r.t.Helper()
	content, _, err := r.OpenFile(r.t.Context(), ann, id, path)
	r.ok(err)
	defer content.Close()
	return string(testkit.Must(io.ReadAll(content)))
}

func (r rig) list(id string) string {
	r.t.Helper()
	var paths []string
	for query := (engine.Page{Limit: 2}); ; {
		page, next, err := r.Files(r.t.Context(), ann, id, sandbox.FileQuery{}, query)
		r.ok(err)
		for _, file := range page {
			paths = append(paths, file.Path)
		}
		if query.Cursor = next; next == "" {
			return strings.Join(paths, " ")
		}
	}
}

func (r rig) blobs(id string) int {
	entries, _ := os.ReadDir(filepath.Join(r.config.BlobDir, "workspaces", id))
	return len(entries)
}

func opened(envelope json.RawMessage) *receipt.Receipt {
	return testkit.Must(receipt.Open(testkit.Must(receipt.ParseEnvelope(envelope)), testkit.Must(ring().Trusted())))
}

// wantChain checks that a sandbox's history is whole, and has these kinds of
// entry. A reason follows its kind after a colon.
func (r rig) wantChain(id string, want ...string) (chain []*receipt.Receipt) {
	r.t.Helper()
	var got []string
	for page := (engine.Page{Limit: 3}); ; {
		envelopes, next, err := r.Chain(r.t.Context(), ann, id, page)
		r.ok(err)
		for _, envelope := range envelopes {
			entry := opened(envelope)
			chain, got = append(chain, entry), append(got, strings.TrimSuffix(string(entry.Kind)+":"+entry.Observed.Reason, ":"))
		}
		if page.Cursor = next; next == "" {
			break
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the chain is %q, want %q", got, want)
	}
	r.ok(receipt.CheckChain(chain))
	r.equal("the first entry's previous", chain[0].Observed.Previous, "")
	return chain
}

func (r rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) equal(what string, got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Errorf("%s is %.500q, want %.500q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// refused checks an error's code, and that its text names the cause.
func (r rig) refused(err error, code, cause string) client.Problem {
	r.t.Helper()
	problem, ok := errors.AsType[*client.Problem](err)
	if !ok || problem.Code != code || !strings.Contains(problem.Detail, cause) {
		r.t.Fatalf("got %v (%#v), want %s that names %q", err, problem, code, cause)
	}
	return *problem
}

func (r rig) until(what string, holds func() bool) {
	r.t.Helper()
	testkit.Eventually(r.t, func() error {
		if holds() {
			return nil
		}
		return fmt.Errorf("waited in vain until %s: %+v", what, r.Stats())
	})
}

func second[T any](_ T, err error) error        { return err }
func third[T, U any](_ T, _ U, err error) error { return err }
