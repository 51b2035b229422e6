package box_test

import (
	"bytes"
	"context"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/namespaces"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var limits = receipt.Limits{
	TimeoutSeconds: 60, CPUSeconds: 60, MemoryMiB: 256, Processes: 32, WorkspaceMiB: 64, WorkspaceEntries: 10_000, OutputBytes: 1 << 20,
}

// altered is the namespaces backend with a test's change to each connection.
type altered struct {
	box.Backend
	change func(*box.Conn)
}

func (a altered) Start(ctx context.Context, env *environment.Environment) (*box.Conn, error) {
	conn, err := a.Backend.Start(ctx, env)
	if err == nil && a.change != nil {
		a.change(conn)
	}
	return conn, err
}

func tryStart(t testing.TB, change func(*box.Conn)) (*box.Box, error) {
	t.Helper()
	cache := filepath.Join(testkit.Dir(), "cache")
	env, err := environment.Find(t.Context(), testkit.Python(t), cache)
	if err != nil {
		t.Fatal(err)
	}
	backend, err := namespaces.New(jail.Options{})
	if err != nil {
		t.Fatal(err)
	}
	b, err := box.Start(t.Context(), altered{backend, change}, box.Options{Environment: env, Warm: 1, Limits: limits, CacheDir: cache})
	t.Cleanup(func() {
		if b != nil {
			_ = b.Close()
		}
		_ = backend.Close()
	})
	return b, err
}

func start(t testing.TB, change func(*box.Conn)) *box.Box {
	t.Helper()
	b, err := tryStart(t, change)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// result is a Sink that keeps all it is given.
type result struct {
	box.Outcome
	stdout, stderr strings.Builder
	changes        []string
	files          map[string]*bytes.Buffer
	onStdout       func()
	once           sync.Once
}

func (r *result) Stderr(data []byte) { r.stderr.Write(data) }
func (r *result) Report([]byte)      {}

func (r *result) Stdout(data []byte) {
	r.stdout.Write(data)
	if r.onStdout != nil {
		r.once.Do(r.onStdout)
	}
}

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

func (r *result) Change(entry workspace.Change) (io.WriteCloser, error) {
	switch {
	case workspace.IsRoot(entry.Path):
	case entry.Op == workspace.Remove:
		r.changes = append(r.changes, "-"+entry.Path)
	case entry.Op == workspace.Skip:
		r.changes = append(r.changes, entry.Path+":"+entry.Reason)
	case entry.Op == workspace.Touch:
	case entry.Kind == workspace.Folder:
		r.changes = append(r.changes, entry.Path+"/")
	default:
		r.changes = append(r.changes, entry.Path)
		if r.files == nil {
			r.files = map[string]*bytes.Buffer{}
		}
		r.files[entry.Path] = new(bytes.Buffer)
		return nopCloser{r.files[entry.Path]}, nil
	}
	return nil, nil
}

func script(code string) box.Call {
	return box.Call{Payload: guest.Call{Code: []byte(code)}.Encode(), Limits: limits}
}

func cell(code string, rollback bool) box.Call {
	return box.Call{Payload: guest.Call{Code: []byte(code), Cell: true, Rollback: rollback}.Encode(), Limits: limits}
}

func open(t testing.TB, b *box.Box, state receipt.State) *box.Sandbox {
	s := b.Open(box.Spec{State: state, Limits: limits})
	t.Cleanup(s.Close)
	return s
}

func run(t testing.TB, s *box.Sandbox, call box.Call) *result {
	t.Helper()
	r := new(result)
	var err error
	if r.Outcome, err = s.Exec(t.Context(), call, r); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *result) wantStdout(t testing.TB, want string) {
	t.Helper()
	if r.stdout.String() != want {
		t.Fatalf("stdout is %q, want %q\nstderr: %s\n%+v", r.stdout.String(), want, r.stderr.String(), r.Outcome)
	}
}
