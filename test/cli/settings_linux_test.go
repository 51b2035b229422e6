package cli_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func clientOf(s *testkit.Server, token string) *client.Client {
	return testkit.Must(client.New(s.URL, client.Options{Token: token, Keys: testkit.Must(receipt.ParseKeys(s.PublicKey))}))
}

func TestSettingsTakeDaysWeeksAndAnyCase(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("a.toml", "log_format = 'JSON'\nlog_level = 'Debug'\npreload = ['None']\nttl = '1w2d'\nmax_workspace_entries = 900\n")
	s := testkit.StartServer(t, testkit.ServerOptions{
		Backend: "NAMESPACES", Args: []string{"--config", u.dir + "/a.toml", "--retention", "30d", "--workspace-entries", "700"}, Env: []string{"SEALBOX_MAX_TTL=4w"},
	})
	c := clientOf(s, s.NewToken(t, "--tenant", "a", "--state", "Files"))
	made := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{}))
	if life := made.ExpiresAt.Sub(made.CreatedAt).Round(time.Hour); life != 9*24*time.Hour || made.Limits.WorkspaceEntries != 700 {
		t.Errorf("it lives for %v, with %+v", life, made.Limits)
	}
	testkit.Must(c.SetTTL(t.Context(), made.ID, 27*24*time.Hour))
	if _, err := c.CreateSandbox(t.Context(), client.SandboxRequest{Limits: client.Limits{WorkspaceEntries: 901}}); codeOf(err) != client.CodeInvalidRequest {
		t.Errorf("past the greatest count: %v", err)
	}
	if !strings.Contains(s.Log(), `"level":"DEBUG"`) {
		t.Errorf("the log is %s", s.Log())
	}
}

func TestEnvironmentsInUseAreNotTakenAway(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"the home's", "another file", "PostgreSQL"} {
		t.Run(kind, func(t *testing.T) {
			u := newUser(t)
			var database, given []string // the server's flag, and the part of it that a command needs
			switch kind {
			case "another file":
				database = []string{"--database", u.dir + "/other.db"}
			case "PostgreSQL":
				database = []string{"--database", storetest.StartPostgres(t).NewDatabase(t)}
				given = database
			}
			expect := func(code int, says string, args ...string) {
				t.Helper()
				if got := u.try("sealbox", append(args, given...)...); got.code != code || !strings.Contains(got.stdout+got.stderr, says) {
					t.Errorf("%q gave %+v", args, got)
				}
			}
			for _, name := range []string{"used", "unused"} {
				expect(0, "Created", "env", "create", name)
			}
			s := testkit.StartServer(t, testkit.ServerOptions{Home: u.dir + "/.home", Args: database})
			c := clientOf(s, s.NewToken(t, append([]string{"--tenant", "a"}, database...)...))
			id := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{Environment: "used"})).ID

			expect(1, id, "env", "remove", "used")
			expect(1, id, "env", "create", "used")
			if given != nil {
				if got := u.try("sealbox", "env", "remove", "used"); got.code != 1 || !strings.Contains(got.stderr, "--database") {
					t.Errorf("without the database: %+v", got)
				}
			}
			expect(0, "Removed", "env", "remove", "unused")
			expect(0, "Replaced", "env", "create", "used", "--force")
			testkit.Must(c.RunIn(t.Context(), id, client.Request{Code: "1"}))
			testkit.Must(c.SetTTL(t.Context(), id, time.Second))
			testkit.Check(t, s.Stop()) // so that the expired sandbox's record stays
			time.Sleep(time.Second)
			expect(0, "Removed", "env", "remove", "used")
		})
	}
}

func TestAServersDefaultEnvironmentIsNotTakenAway(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.run("sealbox", "env", "create", "usual")
	// The test kit always names a Python, which cannot go with --env.
	s := testkit.StartServer(t, testkit.ServerOptions{Home: u.dir + "/.home", Wrap: []string{"sh", "-c", `exec "$0" serve --listen 127.0.0.1:0 --env usual`}})
	id := testkit.Must(clientOf(s, s.Token).CreateSandbox(t.Context(), client.SandboxRequest{})).ID
	if got := u.try("sealbox", "env", "remove", "usual"); got.code != 1 || !strings.Contains(got.stderr, id) {
		t.Errorf("got %+v", got)
	}
	u.run("sealbox", "env", "remove", "usual", "--force")
}
