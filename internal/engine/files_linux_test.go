package engine_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "embed"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

//go:embed testdata/churn.py
var churn string

func (r rig) entries(id, folder string) (all []workspace.Entry) {
	r.t.Helper()
	for query := (engine.Page{Limit: 1000}); ; {
		page, next, err := r.Files(r.t.Context(), ann, id, sandbox.FileQuery{Folder: folder, All: true}, query)
		r.ok(err)
		if all, query.Cursor = append(all, page...), next; next == "" {
			return all
		}
	}
}

// shown lists what the server has as churn.py lists what the box has.
func (r rig) shown(id string) string {
	var text strings.Builder
	first := map[string]int{}
	for _, entry := range slices.Concat(r.entries(id, "/tmp"), r.entries(id, "")) {
		if strings.HasPrefix(entry.Path, "ballast") {
			continue
		}
		detail := entry.Target
		if entry.Kind == workspace.File {
			inode := entry.Path
			if entry.Linked {
				inode = entry.Inode()
			}
			if _, seen := first[inode]; !seen {
				first[inode] = len(first)
			}
			detail = fmt.Sprint(entry.SHA256[:12], " ", first[inode])
		}
		fmt.Fprintf(&text, "%x %o %d %x\n", workspace.Absolute(entry.Path), entry.Mode, entry.ModTime.UnixNano(), detail)
	}
	return text.String()
}

func TestNoChangeIsMissedAndAllComesBack(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		for seed, kind := range []struct {
			state   client.State
			ballast int // a large tree is watched in another way
		}{{client.StateFiles, 0}, {client.StateMemory, 0}, {client.StateMemory, 1200}} {
			rounds := 150
			if r.Settings().Backend == "gvisor" {
				if rounds = 50; kind.ballast > 0 {
					continue
				}
			}
			r := r.sibling()
			id := r.create(client.SandboxRequest{State: kind.state})
			r.prints(id, fmt.Sprintf("import os\nos.mkdir('ballast')\nfor i in range(%d): open(f'ballast/{i}', 'w').close()", kind.ballast), "")
			for round := range rounds {
				got := r.run(id, fmt.Sprintf("%s\nchurn(%d)\nshow()", churn, 1000*seed+round))
				if want := r.shown(id); got.Stdout != want || got.Status != client.StatusOK || len(got.NotKept) > 0 {
					t.Fatalf("%+v, round %d: the box has\n%s\nand the server\n%s\n%v", kind, round, got.Stdout, want, got)
				}
				if round%50 == 49 {
					r.backend.kill(round / 50)
					r.until("the box is gone", func() bool { return r.Stats().BoxesLost > int64(round/50) })
					r.equal("a new copy", r.run(id, churn+"\nshow()").Stdout, got.Stdout)
				}
			}
		}
	})
}

func TestPastTheLimitOfEntries(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		for _, id := range []string{"", r.create(client.SandboxRequest{Limits: client.Limits{WorkspaceEntries: 50}})} {
			got := r.do(id, client.Request{
				Language: client.Bash, Limits: client.Limits{WorkspaceEntries: 50},
				Code: "mkdir node_modules src; echo 1 > src/app.py; cd node_modules; seq 100 | xargs touch",
			})
			r.equal("the call", []any{got.LimitHit, len(got.Files), got.Files[47].Path}, "[workspace_entries 48 src/app.py]")
			// gVisor's tmpfs cannot count its entries, so there the excess is named instead.
			if failed := strings.Contains(got.Stderr, "No space left"); failed == (len(got.NotKept) > 0) || !failed && r.Settings().Backend != "gvisor" {
				t.Errorf("the excess is neither refused nor named: %v", got)
			}
			if id != "" {
				r.refused(r.tryPut(id, "more", ""), client.CodeTooLarge, "limits.workspace_entries")
				r.prints(id, "import os; print(len(os.listdir('node_modules')))", "47")
			}
		}
	})
}

func TestTheKeptFoldersShareOneLimit(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.create(client.SandboxRequest{State: client.StateMemory, Limits: client.Limits{WorkspaceMiB: 2}})
		r.prints(id, "import os; os.write(os.open('/tmp/a', 65), bytes(1 << 20)); os.write(os.open('/home/sandbox/a', 65), bytes(1 << 20));", "")
		got := r.run(id, "open('a', 'wb', 0).write(b'x')")
		r.equal("the call", []any{got.Status, got.LimitHit}, "[error workspace_mib]")
		r.equal("a call that changes nothing", r.run(id, "open('a', 'ab', 0).write(b'x')").LimitHit, "workspace_mib")
		got = r.run(id, "import time; os.truncate('/tmp/a', 0); open('a', 'wb', 0).write(bytes(2 << 20)); time.sleep(1); os.remove('a')")
		r.equal("a call that clears up", []any{got.LimitHit, r.run(id, "").LimitHit}, "[workspace_mib ]")
	})
}

func TestWhatCannotBeKeptIsNamed(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		const code = `import os, socket
os.mkfifo('fifo'); socket.socket(socket.AF_UNIX).bind('/tmp/socket')
os.chdir('/home/sandbox')
site = '.local/lib/python3/site-packages/'
for path in '.bashrc', '.cache/x', site + 'a.pth', site + 'usercustomize.py', site + 'kept.py':
    os.makedirs('./' + os.path.dirname(path), exist_ok=True); open(path, 'w').close()
os.makedirs('.config/empty')`
		const left = "import glob; print(glob.glob('/workspace/*') + glob.glob('/tmp/*') + glob.glob('/home/sandbox/.[bc]*') + glob.glob('/home/sandbox/.local/*/*/*/*'))"
		const site = "/home/sandbox/.local/lib/python3/site-packages/"
		id := r.files()
		r.equal("in a files sandbox", r.run(id, code).NotKept,
			"[{/home/sandbox/.bashrc home} {"+site+"a.pth home} {"+site+"usercustomize.py home} {/tmp/socket socket} {fifo fifo}]")
		r.prints(id, left, "['"+site+"kept.py']")
		r.refused(r.tryPut(id, site+"b.pth", ""), client.CodeInvalidRequest, "only installed packages")

		id = r.memory()
		r.equal("in a memory sandbox", r.run(id, code).NotKept, "[{/tmp/socket socket} {fifo fifo}]")
		r.equal("its home", r.read(id, "/home/sandbox/.bashrc"), "")
		r.equal("a later call", r.prints(id, "print(os.path.exists('/tmp/socket'))", "True").NotKept, "[]")
	})
}

func TestUploadsKeepModesAndFollowLinks(t *testing.T) {
	r, ctx := shared(t), t.Context()
	id := r.files()
	bash := func(code string, files ...client.InputFile) answer {
		return r.do(id, client.Request{Language: client.Bash, Code: code, Files: files})
	}
	bash("mkdir real; ln -s real alias; ln -s /etc away; ln -s /etc/passwd secret; echo a > run; chmod 750 run; ln -s run short")
	r.put(id, "/workspace/short", "b")
	r.put(id, "alias/f", "through")
	r.put(id, "secret", "mine")
	testkit.Must(r.PutFile(ctx, ann, id, sandbox.Upload{Path: "/tmp/key", Content: strings.NewReader("k"), Mode: new(uint32(0o600))}))
	r.refused(r.tryPut(id, "away/passwd", ""), client.CodeConflict, "outside")
	r.refused(third(r.OpenFile(ctx, ann, id, "away/passwd")), client.CodeNotFound, "outside")
	r.refused(r.RemoveFile(ctx, ann, id, "/tmp"), client.CodeInvalidRequest, "stay")
	r.equal("the copy", bash("stat -c '%F %a' run short alias secret /tmp/key; cat run real/f").Stdout,
		"regular file 750\nsymbolic link 777\nsymbolic link 777\nregular file 644\nregular file 600\nbthrough")

	// A call's own files go where their paths say, whatever links an earlier call has left.
	got := bash("cat real/f alias/f short; stat -c %a run", client.InputFile{Path: "alias/f", Content: "1"}, client.InputFile{Path: "short", Content: "2"}, client.InputFile{Path: "/workspace/run"})
	r.equal("inputs", []any{got.Stdout, got.NotKept, got.signed.Requested.Files[2].Path}, "[through12750\n [{alias replaced}] /workspace/run]")
	r.ok(r.RemoveFile(ctx, ann, id, "away"))
}

func tarOf(headers ...tar.Header) *bytes.Buffer {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		if header.Format = tar.FormatPAX; w.WriteHeader(&header) != nil {
			panic(header.Name)
		}
		testkit.Must(w.Write(bytes.Repeat([]byte("x"), int(header.Size))))
	}
	_ = w.Close()
	return &archive
}

func TestArchives(t *testing.T) {
	r, ctx := shared(t), t.Context()
	id := r.create(client.SandboxRequest{Limits: client.Limits{WorkspaceMiB: 1, WorkspaceEntries: 20}})
	put := func(path string, archive io.Reader) error {
		return second(r.PutArchive(ctx, ann, id, sandbox.Upload{Path: path, Content: archive}))
	}
	then := time.Unix(1e9, 5)
	whole := tarOf(
		tar.Header{Name: "d/", Typeflag: tar.TypeDir, Mode: 0o700, ModTime: then},
		tar.Header{Name: "d/a", Typeflag: tar.TypeReg, Mode: 0o600, ModTime: then, Size: 700 << 10},
		tar.Header{Name: "d/b", Typeflag: tar.TypeLink, Mode: 0o600, ModTime: then, Linkname: "d/a"},
		tar.Header{Name: "python\xff", Typeflag: tar.TypeSymlink, Mode: 0o777, ModTime: then, Linkname: "/usr/bin/python3"},
	).Bytes()
	var zipped, back bytes.Buffer
	w := gzip.NewWriter(&zipped)
	testkit.Must(w.Write(whole))
	r.ok(w.Close())
	r.ok(put("/tmp/in", &zipped))
	r.prints(id, "import os; s = os.stat('/tmp/in/d/b'); print(s.st_nlink, oct(s.st_mode), s.st_mtime_ns, os.stat('/tmp/in/d').st_mtime_ns)",
		"2 0o100600 1000000000000000005 1000000000000000005")
	r.ok(r.GetArchive(ctx, ann, id, "/tmp/in", func() io.Writer { return &back }))
	r.equal("the archive that comes back", bytes.Equal(back.Bytes(), whole), true)

	first := tar.Header{Name: "first", Typeflag: tar.TypeReg, Size: 1}
	for cause, bad := range map[string]*bytes.Buffer{
		`".."`:              tarOf(first, tar.Header{Name: "../a", Typeflag: tar.TypeReg}),
		"relative":          tarOf(first, tar.Header{Name: "/tmp/a", Typeflag: tar.TypeReg}),
		"only files":        tarOf(first, tar.Header{Name: "a", Typeflag: tar.TypeFifo}),
		"no file":           tarOf(first, tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: "none"}),
		"outside":           tarOf(first, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "/etc"}, tar.Header{Name: "l/a", Typeflag: tar.TypeReg}),
		"workspace_mib":     tarOf(first, tar.Header{Name: "a", Typeflag: tar.TypeReg, Size: 500 << 10}),
		"workspace_entries": tarOf(first, tar.Header{Name: strings.Repeat("d/", 20) + "a", Typeflag: tar.TypeReg}),
		"not a whole tar":   bytes.NewBuffer(whole[:5000]),
	} {
		if err := put("", bad); err == nil || !strings.Contains(err.Error(), cause) || problem.Of(err).Status >= 500 {
			t.Errorf("an archive that should be refused for %s: %v", cause, err)
		}
		r.equal("what is stored", []any{len(r.entries(id, "")), r.blobs(id)}, "[0 1]")
	}
}

// inBackground starts a thread that writes a file when the test tells it to, and returns once it has.
func (r rig) inBackground(id, name string) {
	r.t.Helper()
	r.prints(id, fmt.Sprintf(`import threading, time
threading.Timer(0.5, lambda: open(%q, 'w').write('late')).start()`, name), "")
	time.Sleep(time.Second)
}

func TestBackgroundWritesAreSaved(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		r = r.sibling()
		id := r.memory()
		r.inBackground(id, "/tmp/read")
		r.until("a read finds it", func() bool { return len(r.entries(id, "/tmp")) == 1 })

		// What the store refuses is not lost: the box sends it again.
		r.prints(id, "open('old', 'w').close(); import os; threading.Timer(0.5, os.rename, ['old', 'new']).start()", "")
		r.ledger.fail(store.ErrFull)
		time.Sleep(time.Second)
		r.entries(id, "")
		r.ledger.fail(nil)
		r.until("the next read finds it", func() bool { return r.list(id) == "new" })
		r.equal("the next result", r.run(id, "").paths(), "new")

		r.prints(id, "import subprocess; subprocess.Popen('sleep 0.5; echo -n late > stopped; touch /dev/shm/done; sleep 100', shell=True);", "")
		time.Sleep(3 * time.Second)
		r.ok(r.Close())
		r = r.sibling()
		r.equal("after a stop", r.read(id, "stopped"), "late")
	})
}

func TestAnIdleSandboxIsSavedUnasked(t *testing.T) {
	r := own(t, func(c *engine.Config) { c.Pool.Idle = time.Second })
	id := r.memory()
	r.inBackground(id, "f")
	r.until("the chain grows", func() bool { chain, _, _ := r.Chain(t.Context(), ann, id, engine.Page{}); return len(chain) > 1 })
	saved := r.wantChain(id, "execution", "saved_files")[1]
	r.equal("what is signed", saved.Observed.Files, []receipt.File{{Path: "f", Size: 4, SHA256: receipt.Digest([]byte("late"))}})
}

func TestAStopKeepsWhatACutCellWrote(t *testing.T) {
	r := own(t)
	id := r.memory()
	call := r.begin(t.Context(), engine.Call{Sandbox: id, Request: client.Request{Code: "open('f', 'w').write('early')\n" + sleeper}})
	r.ok(r.Close())
	r.refused(second(call.wait()), client.CodeUnavailable, "shutting down")
	r.equal("the file", r.sibling().read(id, "f"), "early")
}

func TestARewrittenManifestIsWhole(t *testing.T) {
	r := own(t)
	id := r.files()
	r.put(id, "stays", "s")
	for i := range 5 { // enough deltas to have it rewritten
		r.prints(id, fmt.Sprintf("import os, shutil\nshutil.rmtree('d', True); os.mkdir('d')\nfor i in range(300): open(f'd/%d-{i}', 'w').write(str(i))", i), "")
	}
	want := r.shown(id)
	r.equal("the deltas", len(testkit.Must(r.ledger.Files(t.Context(), id))) < 5, true)
	r.ok(r.Close())
	r = r.sibling()
	r.equal("the files", []any{r.shown(id), r.read(id, "d/4-299")}, []any{want, "299"})
}

func TestCwdMetadataAndEnv(t *testing.T) {
	r, ctx := shared(t), t.Context()
	env := map[string]string{"A": "sandbox", "B": "sandbox"}
	id := r.create(client.SandboxRequest{Env: env, Metadata: map[string]string{"job": t.Name()}})
	r.files()
	found, _, err := r.Sandboxes(ctx, ann, engine.SandboxQuery{Metadata: map[string]string{"job": t.Name()}})
	r.equal("the sandboxes found", []any{len(found), found[0].ID, err}, []any{1, id, nil})

	request := client.Request{
		Code: "import os; print(os.getcwd(), os.environ['A'], os.environ['B'])", Env: map[string]string{"B": "call"},
		Cwd: "src", Files: []client.InputFile{{Path: "src/a"}},
	}
	got := r.do(id, request)
	asked := got.signed.Requested
	r.equal("the call", []any{got.Stdout, asked.Cwd, asked.Variables, asked.SandboxVariables},
		[]any{"/workspace/src sandbox call\n", "src", receipt.VariablesDigest(request.Env), receipt.VariablesDigest(env)})
	for _, id := range []string{"", id} {
		r.refused(second(r.try(ctx, engine.Call{Sandbox: id, Request: client.Request{Cwd: "none"}})), client.CodeInvalidRequest, "not a folder")
	}
	bad := engine.NewSandbox{Request: client.SandboxRequest{Env: map[string]string{"LD_PRELOAD": "x"}}}
	r.refused(second(r.CreateSandbox(ctx, ann, bad)), client.CodeInvalidRequest, "LD_PRELOAD")
}

func TestResultsGiveTheOrderOfOutput(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		for _, id := range []string{"", r.memory()} {
			got := r.run(id, "print('ab'); display(1); display(2); print('c'); display(3)")
			r.equal("the order", got.Order, "[{stdout 3} {display 0} {display 0} {stdout 2} {display 0}]")
			r.equal("the order of one kind", len(r.run(id, "print(1); print(2)").Order), 0)
		}
	})
}
