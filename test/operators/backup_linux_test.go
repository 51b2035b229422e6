package operators

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// step has a sandbox replace its file and its variable, which frees the blobs of both.
const step = "n += 1\nsize = open('n', 'w').write(str(n) * 1000)"

// churn keeps a server replacing and deleting blobs until stop. rounds counts its steps.
func churn(t *testing.T, c *client.Client, sandboxes []string) (rounds *atomic.Int64, stop func()) {
	var stopped atomic.Bool
	var workers sync.WaitGroup
	rounds = new(atomic.Int64)
	for _, id := range sandboxes {
		workers.Go(func() {
			for ctx := context.Background(); !stopped.Load(); rounds.Add(1) {
				_, err := c.RunIn(ctx, id, client.Request{Code: step, Limits: patient})
				var brief *client.Sandbox
				if err == nil {
					brief, err = c.CreateSandbox(ctx, client.SandboxRequest{})
				}
				if err == nil {
					_, err = c.PutFile(ctx, brief.ID, "f", strings.NewReader("brief"))
				}
				if err == nil {
					err = c.DeleteSandbox(ctx, brief.ID)
				}
				if err != nil {
					t.Errorf("a call failed beside the backup: %v", err)
					return
				}
			}
		})
	}
	stop = sync.OnceFunc(func() { stopped.Store(true); workers.Wait() })
	t.Cleanup(stop)
	return rounds, stop
}

// stalledBackup takes one through a pipe that stays full for as long as meanwhile runs.
// The first sandbox's large file fills it, once the database has been read.
func stalledBackup(t *testing.T, s *testkit.Server, meanwhile func()) (file, said string) {
	cmd, stderr := s.Command("backup", "-"), new(strings.Builder)
	pipe := testkit.Must(cmd.StdoutPipe())
	cmd.Stderr = stderr
	testkit.Check(t, cmd.Start())
	start := make([]byte, 1)
	_, _ = io.ReadFull(pipe, start) // Wait tells of a failure
	meanwhile()
	rest := testkit.Must(io.ReadAll(pipe))
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v: %s", err, stderr)
	}
	file = filepath.Join(t.TempDir(), "backup")
	testkit.Check(t, os.WriteFile(file, append(start, rest...), 0o600))
	return file, stderr.String()
}

func TestABackupUnderLoadRestoresWhole(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) {
		s := testkit.StartServer(t, testkit.ServerOptions{})
		backupAndRestore(t, s, s, nil, []string{newPostgres(t)})
	})
	t.Run("postgres", func(t *testing.T) {
		first, second := startReplicas(t)
		backupAndRestore(t, first, second, []string{newPostgres(t)}, nil)
	})
}

// backupAndRestore has holder serve the calls, and restores into a database for each list of variables.
func backupAndRestore(t *testing.T, s, holder *testkit.Server, targets ...[]string) {
	ctx, c := t.Context(), connect(holder, s.Token, "ann")
	memory := testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{State: client.StateMemory, Env: map[string]string{"KEY": "hunter2"}})).ID
	expect(t, c, memory, "import os\nx = 41\nfor i in range(300): open(f'f{i}', 'w').write(str(i))\nsize = open('noise', 'wb').write(os.urandom(2 << 20))", "")
	snapshot := testkit.Must(c.CreateSnapshot(ctx, memory, client.SnapshotRequest{})).ID
	fork := testkit.Must(c.Fork(ctx, memory, client.ForkRequest{}))[0].ID
	expect(t, c, memory, "x += 1", "")
	doomed := open(t, c, client.StateFiles)
	testkit.Must(c.PutFile(ctx, doomed, "f", strings.NewReader("doomed")))
	busy := []string{open(t, c, client.StateVariables), open(t, c, client.StateVariables)}
	for _, id := range busy {
		expect(t, c, id, "n = 0\n"+step, "")
	}
	once := func(c *client.Client) string {
		return testkit.Must(c.Do(ctx, client.Request{Code: "1", Nonce: "n"}, client.Call{IdempotencyKey: "once"})).ID
	}
	answered := once(c)
	quiet := connect(holder, s.Token, "quiet")
	expect(t, quiet, "", burn, "")
	used := testkit.Must(quiet.Usage(ctx, client.Period{}))
	secret := s.Command("secret", "set", "crm", "--tenant", "test", "--host", "example.com", "--header", "Authorization")
	secret.Stdin = strings.NewReader("Bearer x")
	testkit.Check(t, secret.Run())
	s.Run(t, "env", "create", "named", "--python", testkit.Python(t))

	rounds, stop := churn(t, c, busy)
	file, said := stalledBackup(t, s, func() {
		testkit.Check(t, c.DeleteSandbox(ctx, doomed))
		enough := rounds.Load() + 8
		testkit.Eventually(t, func() error {
			if now := rounds.Load(); now < enough {
				return fmt.Errorf("the load has made %d rounds of %d", now, enough)
			}
			return nil
		})
	})
	stop()
	if !strings.Contains(said, "signing keys") || strings.Contains(said, memory) {
		t.Errorf("the backup said %q", said)
	}
	if left, _ := filepath.Glob(filepath.Join(s.Home, "data/workspaces/.held*")); left != nil {
		t.Errorf("the backup left %v", left)
	}
	if run := expect(t, c, memory, "print(x)", "42\n"); run.Restored || run.StateLost {
		t.Errorf("the backup disturbed a sandbox: %s", run.JSON)
	}

	for _, env := range targets {
		options := testkit.ServerOptions{Home: filepath.Join(t.TempDir(), "new"), Env: env}
		at(s, append([]string{"SEALBOX_HOME=" + options.Home, "SEALBOX_DATABASE="}, env...)...).run(t, "restore", file)
		restored := testkit.StartServer(t, options)
		if restored.PublicKey = s.PublicKey; !strings.Contains(restored.Run(t, "secret", "list"), "crm") {
			t.Error("the secret is gone")
		}
		c := connect(restored, s.Token, "ann")
		const check = "print(x, os.environ['KEY'], open('f299').read(), os.path.getsize('noise'))"
		if run := expect(t, c, memory, check, "42 hunter2 299 2097152\n"); run.StateLost || !run.Restored {
			t.Errorf("got %s", run.JSON)
		}
		for _, id := range []string{fork, testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{Snapshot: snapshot})).ID} {
			expect(t, c, id, check, "41 hunter2 299 2097152\n")
		}
		expect(t, c, doomed, "print(open('f').read())", "doomed\n")
		for _, id := range busy {
			expect(t, c, id, "print(open('n').read() == str(n) * 1000)", "True\n")
		}
		for sandbox, err := range c.Sandboxes(ctx) {
			testkit.Check(t, err)
			_, err = c.History(ctx, expect(t, c, sandbox.ID, "", "").Verified)
			testkit.Check(t, err)
		}
		if run := testkit.Must(c.Run(ctx, client.Request{Code: "1", Environment: "named"})); run.Status != client.StatusOK || once(c) != answered {
			t.Errorf("the environment gave %s, or the answer is another", run.JSON)
		}
		if got := testkit.Must(connect(restored, s.Token, "quiet").Usage(ctx, client.Period{})); !reflect.DeepEqual(got, used) {
			t.Errorf("got %+v, want %+v", got, used)
		}

		// Its home and its database are now in use.
		at(restored).refuses(t, "is using", "restore", file)
		if env != nil {
			at(restored, "SEALBOX_HOME="+t.TempDir()).refuses(t, "database is not empty", "restore", file)
			at(restored, "SEALBOX_DATABASE=").refuses(t, "PostgreSQL", "backup", file)
		}
		expect(t, c, memory, "print(x)", "42\n")
		testkit.Check(t, restored.Stop())
		at(restored).refuses(t, "is not empty", "restore", file)
	}
}

func names(t *testing.T, dir string) string {
	t.Helper()
	var all []string
	for _, entry := range testkit.Must(os.ReadDir(dir)) {
		all = append(all, entry.Name())
	}
	return strings.Join(all, " ")
}

func TestTheFileIsPrivateAndWholeOrAbsent(t *testing.T) {
	s, dir := testkit.StartServer(t, testkit.ServerOptions{}), t.TempDir()
	c, file := connect(s, s.Token, ""), filepath.Join(dir, "backup")
	sandbox := open(t, c, client.StateFiles)
	expect(t, c, sandbox, "import os\nsize = open('f', 'wb').write(os.urandom(1 << 20))", "")
	for range 2 { // the second replaces the first
		if got := at(s).run(t, "backup", file).stdout; !strings.Contains(got, "signing keys") || testkit.Must(os.Stat(file)).Mode() != 0o600 {
			t.Errorf("got %q, and the mode %v", got, testkit.Must(os.Stat(file)).Mode())
		}
	}
	whole := string(testkit.Must(os.ReadFile(file)))

	// A limit on files' sizes stands for a full disk.
	limited := s.Command("backup", file)
	limited.Path, limited.Args = testkit.Need(t, "sh"), append([]string{"sh", "-c", `ulimit -f 600; exec "$@"`, "sh"}, limited.Args...)
	if said, err := limited.CombinedOutput(); err == nil || !strings.Contains(string(said), "no backup was made") {
		t.Errorf("got %v: %s", err, said)
	}
	at(s).refuses(t, "is not a backup", "backup", filepath.Join(s.Home, "sealbox.db"))
	at(s).refuses(t, "not a plain file", "backup", dir)
	at(s, "SEALBOX_KEYS="+t.TempDir()).refuses(t, "no keys", "backup", file)
	at(s, "SEALBOX_HOME="+filepath.Join(dir, "absent")).refuses(t, "there is no database", "backup", file)
	if names(t, dir) != "backup" || string(testkit.Must(os.ReadFile(file))) != whole {
		t.Errorf("failures left %s, or changed the earlier backup", names(t, dir))
	}

	// Keys that are kept outside the home go there, and replace none.
	keys, home := filepath.Join(t.TempDir(), "keys"), t.TempDir()
	at(s, "SEALBOX_HOME="+home, "SEALBOX_KEYS="+keys).run(t, "restore", file)
	if names(t, keys) != "database.key key-1.pem" || names(t, filepath.Join(home, "keys")) != "" {
		t.Errorf("got the keys %s", names(t, keys))
	}
	at(s, "SEALBOX_KEYS="+keys).run(t, "key", "rotate")
	at(s, "SEALBOX_HOME="+t.TempDir(), "SEALBOX_KEYS="+keys).refuses(t, "has keys", "restore", file)

	// One damaged sandbox must not keep the others from having a backup.
	testkit.Check(t, os.RemoveAll(filepath.Join(s.Home, "data/workspaces", sandbox)))
	at(s).refuses(t, sandbox, "backup", file)
	home = t.TempDir()
	if at(s, "SEALBOX_HOME="+home).refuses(t, sandbox, "restore", file); !strings.Contains(names(t, home), "sealbox.db") {
		t.Errorf("the home has %s", names(t, home))
	}

	testkit.Check(t, os.Mkdir(filepath.Join(home, ".restoring"), 0o700))
	at(s, "SEALBOX_HOME="+home).refuses(t, "has not finished", "serve", "--listen", "127.0.0.1:0")
}
