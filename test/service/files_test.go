package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func (c caller) bash(t *testing.T, sandbox, code string) *client.Execution {
	t.Helper()
	run := c.try(t, sandbox, client.Request{Language: client.Bash, Code: "set -e\n" + code, InlineFiles: new(false), Limits: client.Limits{TimeoutSeconds: 1200}})
	if run.Status != client.StatusOK || len(run.NotKept) > 0 || run.LimitHit != "" {
		t.Fatalf("%.80q: got %s, %q, %v and %.600q", code, run.Status, run.LimitHit, run.NotKept, run.Stderr)
	}
	return run
}

// manyFiles is a shell line that makes so many small files, a hundred to a folder.
func manyFiles(count int) string {
	return fmt.Sprintf(`python -c "
import os
for i in range(%d):
    if i %% 100 == 0: os.makedirs(f'many/{i // 100}')
    with open(f'many/{i // 100}/{i}', 'w') as file: file.write(str(i %% 100))"
`, count)
}

func TestARepositoryOutlivesItsCopy(t *testing.T) {
	testkit.Need(t, "git")
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		count := map[string]int{"namespaces": 20_000, "gvisor": 1000}[backend]
		if testkit.Thorough() {
			count = 100_000
		}
		s := testkit.StartServer(t, testkit.ServerOptions{Backend: backend, Args: []string{"--idle", "2s", "--warm-boxes", "0"}})
		c := callerOf(s)
		id := c.sandbox(t, client.SandboxRequest{Limits: client.Limits{MemoryMiB: 2048}})
		c.bash(t, id, manyFiles(count)+`
git init -q .; python -m venv --without-pip .venv; echo .venv > .gitignore
echo secret > key; chmod 600 key; ln key twin; ln -s many/0 link; touch $'caf\xe9' /tmp/scratch; touch -d 2001-01-01 old
long=$(printf '%0200d/' 1 2 3 4 5 6 7 8); mkdir -p $long; touch $long/deep
git add .; git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm first; echo changed > many/0/0`)
		const describe = `GIT_OPTIONAL_LOCKS=0 git status --porcelain; .venv/bin/python -c 'print(1)'
find . /tmp -printf '%y %m %n %T@ %p %l\n' -type f -printf '%s %p\n' | LC_ALL=C sort -T /dev/shm | tee >(wc -l >&2) | sha256sum`
		want := c.bash(t, id, describe).Stdout
		if !strings.HasPrefix(want, " M many/0/0\n1\n") {
			t.Fatalf("the repository is %q", want)
		}
		for _, loss := range []struct {
			name  string
			cause func()
		}{
			{"an idle spell", func() { awaitMetric(t, s, "sealbox_sandboxes", 0) }},
			{"a restart", func() { _ = s.Stop(); s.Start(t) }},
			{"a lost box", func() {
				for _, pid := range descendants(s.Pid()) {
					if number(pid, "PPid") == s.Pid() && status(pid, "NSpid") != fmt.Sprint(pid) {
						_ = syscall.Kill(pid, syscall.SIGKILL)
					}
				}
				awaitMetric(t, s, "sealbox_boxes", 0)
			}},
		} {
			loss.cause()
			if got := c.bash(t, id, describe); got.Stdout != want || len(got.Files) > 0 {
				t.Errorf("after %s the repository is %q with %d files changed, want %q", loss.name, got.Stdout, len(got.Files), want)
			}
		}
	})
}

// distant relays connections to a database's socket, and holds back each piece that is sent to it.
func distant(t *testing.T, database string, delay time.Duration) string {
	address := testkit.Must(url.Parse(database))
	query := address.Query()
	socket := query.Get("host") + "/.s.PGSQL." + query.Get("port")
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	context.AfterFunc(t.Context(), func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("unix", socket)
			if err != nil {
				_ = near.Close()
				continue
			}
			go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
			go func() { _, _ = io.Copy(delayed{far, delay}, near); _ = far.Close() }()
		}
	}()
	query.Set("host", "127.0.0.1")
	query.Set("port", fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
	address.RawQuery = query.Encode()
	return address.String()
}

type delayed struct {
	io.Writer
	delay time.Duration
}

func (d delayed) Write(p []byte) (int, error) {
	time.Sleep(d.delay)
	return d.Writer.Write(p)
}

func TestManyFilesCommitToADistantDatabase(t *testing.T) {
	database := distant(t, storetest.StartPostgres(t).NewDatabase(t), time.Millisecond)
	s := testkit.StartServer(t, testkit.ServerOptions{Env: []string{"SEALBOX_DATABASE=" + database}})
	c := callerOf(s)
	id := c.sandbox(t, files)
	if run := c.bash(t, id, manyFiles(100_000)); len(run.Files) != 100_000 {
		t.Errorf("the result has %d files", len(run.Files))
	}
	s.Kill()
	s.Start(t)
	c.wantFile(t, id, "many/999/99999", "99")
}

func TestFileRoutes(t *testing.T) {
	c := tenant(t, shared(t))
	id := c.sandbox(t, client.SandboxRequest{Metadata: map[string]string{"a b": "c&d"}})
	route := "/api/v1/sandboxes/" + id
	decode[client.FileInfo](t, c.send(t, "PUT "+route+"/files/%2Fworkspace/bin/run?mode=750", "x"), 200)
	c.bash(t, id, `ln -s bin link; printf odd > $'\xff'; echo -n t > /tmp/t; touch -h -d @1000000000 link; touch -d @999999999999 bin`)
	c.wantFile(t, id, "%2Ftmp/t", "t")
	c.wantFile(t, id, "%FF", "odd")
	c.wantFile(t, id, "%25FF", "odd")

	list := func(query string) (rows []string) {
		for _, f := range decode[client.FilePage](t, c.send(t, "GET "+route+"/files"+query, ""), 200).Files {
			rows = append(rows, strings.Join(strings.Fields(fmt.Sprintf("%s %s %s %s %x", f.Path, f.Type, f.Mode, f.Target, f.PathBase64)), " "))
			if year := f.ModifiedAt.Year(); f.Type == client.TypeLink && year != 2001 || f.Type == "" && year != 1 {
				t.Errorf("%s was changed in %d", f.Path, year)
			}
		}
		return rows
	}
	for query, want := range map[string]string{
		"":           "[bin/run %FF ff]",
		"?all=true":  "[bin folder 755 bin/run file 750 link link 777 bin %FF file 644 ff]",
		"?path=link": "[bin/run]",
		"?path=/tmp": "[/tmp/t]",
	} {
		if got := fmt.Sprint(list(query)); got != want {
			t.Errorf("the listing %q is %s, want %s", query, got, want)
		}
	}

	archive := c.send(t, "GET "+route+"/archive?path=bin", "")
	if info := decode[client.ArchiveInfo](t, c.send(t, "PUT "+route+"/archive?path=/tmp/copy", archive.body), 200); info.Entries != 1 {
		t.Errorf("the archive had %+v", info)
	}
	c.wantFile(t, id, "%2Ftmp/copy/run", "x")
	c.send(t, "PUT "+route+"/files/f?mode=999", "").problem(t, 400, "invalid_request", "octal")
	c.send(t, "PUT "+route+"/files/%2Fetc/f", "").problem(t, 400, "invalid_request", "outside")
	c.send(t, "PUT "+route+"/archive?path=a;b", "").problem(t, 400, "invalid_request", "query")
	c.send(t, "PUT "+route+"/archive", "plain text").problem(t, 400, "invalid_request", "tar")
	c.send(t, "GET "+route+"/archive?path=none", "").problem(t, 404, "not_found", "none")
	c.send(t, "GET "+route+"/archive?path=bin/run", "").problem(t, 409, "conflict", "not a folder")

	c.sandbox(t, files)
	for query, want := range map[string]int{"metadata.a+b=c%26d": 1, "metadata.a+b=c": 0, "": 2} {
		if got := decode[client.SandboxPage](t, c.send(t, "GET /api/v1/sandboxes?"+query, ""), 200).Sandboxes; len(got) != want {
			t.Errorf("%q finds %d sandboxes, want %d", query, len(got), want)
		}
	}
}

func TestACallerWhoLeavesTheQueueIsNoOutage(t *testing.T) {
	s := start(t)
	c := callerOf(s)
	id := c.sandbox(t, files)
	c.begin(t, id, sleeper)
	ctx, leave := context.WithCancel(t.Context())
	left := make(chan error)
	go func() { _, err := c.client().RunIn(ctx, id, client.Request{Code: "1"}); left <- err }()
	awaitMetric(t, s, "sealbox_executions_queued", 1)
	if leave(); !errors.Is(<-left, context.Canceled) {
		t.Fatal("the call did not wait")
	}
	awaitMetric(t, s, `sealbox_executions_total{outcome="cancelled",state="files"}`, 1)
	if log := s.Log(); strings.Contains(log, "level=ERROR") || strings.Contains(c.send(t, "GET /metrics", "").body, `status="503"`) ||
		metric(t, s, `sealbox_executions_total{outcome="unavailable",state="files"}`) > 0 {
		t.Errorf("it counts as an outage:\n%s", log)
	}
}
