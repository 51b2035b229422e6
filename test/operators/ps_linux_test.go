package operators

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// awaitHog waits until ps shows all that a subject's hog uses.
func (sh shell) awaitHog(t *testing.T, kind, subject string) (found client.Activity) {
	t.Helper()
	testkit.Eventually(t, func() error {
		all := printed[[]client.Activity](t, sh, "ps")
		for _, a := range all {
			if a.Kind == kind && a.Subject == subject && a.Status == client.Running && a.CPUMS >= 250 && a.MemoryBytes >= 64<<20 && a.DiskBytes >= 2<<20 && a.AgeSeconds > 0 {
				found = a
				return nil
			}
		}
		return fmt.Errorf("no %s of %s's is among %+v", kind, subject, all)
	})
	return found
}

func TestPsShowsAndKillEndsEveryKind(t *testing.T) {
	psAndKill(t, shared(t))
	if testkit.Thorough() {
		t.Run("gvisor", func(t *testing.T) { psAndKill(t, testkit.StartServer(t, testkit.ServerOptions{Backend: "gvisor"})) })
	}
}

func psAndKill(t *testing.T, s *testkit.Server) {
	admin := remote(t, s, s.NewToken(t, "--tenant", "test", "--admin"))
	ann := connect(s, s.Token, "ann")

	oneShot := background(t, ann, "", hog)
	id := admin.awaitHog(t, client.KindOneShot, "ann").ID
	if got := printed[map[string]string](t, admin, "kill", id); got["outcome"] != "cancelled" || oneShot() != client.StatusCancelled {
		t.Errorf("got %v, and the call ended as %s", got, oneShot())
	}
	admin.refuses(t, "no sandbox or running call", "kill", id)

	graded := make(chan error)
	go func() {
		_, err := ann.Grade(t.Context(), client.GradeRequest{Code: hog, Tests: "f()", Names: []string{"f"}, Limits: patient})
		graded <- err
	}()
	at(s).run(t, "kill", at(s).awaitHog(t, client.KindGrading, "ann").ID)
	if err := <-graded; err == nil || !strings.Contains(err.Error(), "cancelled") {
		t.Errorf("the grading ended with %v", err)
	}

	sandbox := open(t, ann, client.StateMemory)
	cell := background(t, ann, sandbox, hog)
	admin.awaitHog(t, client.KindSandbox, "ann")
	call := admin.awaitHog(t, client.KindCall, "ann")
	if admin.run(t, "kill", call.ID); call.Sandbox != sandbox || cell() != client.StatusCancelled {
		t.Errorf("%+v ended as %s", call, cell())
	}
	testkit.Must(ann.Pause(t.Context(), sandbox))
	if got := admin.listed(t, sandbox); got.Status != client.Paused || got.Tenant != "test" || got.State != "memory" {
		t.Errorf("got %+v", got)
	}
	if got := at(s).run(t, "kill", sandbox).stdout; got != "deleted "+sandbox+"\n" || admin.listed(t, sandbox).ID != "" {
		t.Errorf("got %q, and ps has %+v", got, admin.listed(t, sandbox))
	}
}

func TestAnAdministratorStaysInItsTenant(t *testing.T) {
	s := shared(t)
	token, adminToken := s.NewToken(t, "--tenant", "ours"), s.NewToken(t, "--tenant", "ours", "--admin")
	bob, admin := connect(s, token, "bob"), connect(s, adminToken, "")
	sandbox := open(t, bob, client.StateFiles)
	past := expect(t, bob, sandbox, "open('f', 'w').close()", "")
	snapshot := testkit.Must(bob.CreateSnapshot(t.Context(), sandbox, client.SnapshotRequest{})).ID
	oneShot := background(t, bob, "", hog)
	call := at(s).awaitHog(t, client.KindOneShot, "bob").ID

	for who, stranger := range map[string]string{"another tenant's administrator": s.NewToken(t, "--tenant", "theirs", "--admin"), "no administrator": token} {
		sh := remote(t, s, stranger)
		for _, command := range []string{"ps", "usage"} {
			if got := sh.run(t, command, "--json"); got.stdout != "[]\n" || strings.Contains(got.stderr, "not an administrator's") != (stranger == token) {
				t.Errorf("%s: %s gave %+v", who, command, got)
			}
		}
		for _, id := range []string{call, sandbox} {
			sh.refuses(t, "no sandbox or running call", "kill", id)
		}
		for _, route := range []string{"/sandboxes/" + sandbox, "/snapshots/" + snapshot, "/executions/" + call} {
			if status, body := get(t, s, stranger, route); status != 404 {
				t.Errorf("%s: %s gave %d %s", who, route, status, body)
			}
		}
		c := connect(s, stranger, "")
		for _, err := range []error{c.Cancel(t.Context(), call), c.Cancel(t.Context(), past.ID), c.DeleteSnapshot(t.Context(), snapshot)} {
			if err == nil || !strings.Contains(err.Error(), client.CodeNotFound) {
				t.Errorf("%s: got %v", who, err)
			}
		}
	}

	for route, want := range map[string]int{
		"/sandboxes/" + sandbox: 200, "/snapshots/" + snapshot: 200, "/executions/" + call: 200,
		"/sandboxes/" + sandbox + "/files/f": 404, "/sandboxes/" + sandbox + "/receipts": 404,
	} {
		if status, body := get(t, s, adminToken, route); status != want {
			t.Errorf("%s gave %d %s, want %d", route, status, body, want)
		}
	}
	testkit.Check(t, admin.Cancel(t.Context(), call))
	testkit.Check(t, admin.DeleteSnapshot(t.Context(), snapshot))
	if oneShot() != client.StatusCancelled {
		t.Errorf("the call ended as %s", oneShot())
	}
}

func TestUsersTextStaysText(t *testing.T) {
	s := shared(t)
	sh := remote(t, s, s.NewToken(t, "--tenant", "text", "--admin"))
	c := connect(s, s.NewToken(t, "--tenant", "text"), "eve\u2028\u202e")
	testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{Metadata: map[string]string{"k\t": "\x1b[2J\n\r\u009b\x7f"}}))
	for _, args := range [][]string{{"ps"}, {"usage"}} {
		got := sh.run(t, args...).stdout
		if strings.Count(got, "\n") != 2 || !strings.Contains(got, `eve\u2028\u202e`) || strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s printed %q", args, got)
		}
	}
	if got := sh.run(t, "ps", "--json").stdout; strings.ContainsAny(got, "\x1b\u009b\u202e") {
		t.Errorf("got %q", got)
	}
}

func TestCommandsSayWhatTheyLack(t *testing.T) {
	s := shared(t)
	at(s, "SEALBOX_URL="+s.URL).refuses(t, "needs a token", "ps")
	remote(t, s, "e2b_wrong").refuses(t, "unknown or has been revoked", "usage")
	at(s, "SEALBOX_URL=localhost:1").refuses(t, "must be a URL", "ps")
	at(s).refuses(t, "no sandbox or running call", "kill", "../keys")
	at(s).refuses(t, "want a date", "usage", "--since", "soon")
	// Another home has another key, so it reaches no server.
	elsewhere := at(s, "SEALBOX_HOME="+t.TempDir())
	elsewhere.refuses(t, "there is no database", "ps")
	elsewhere.refuses(t, "no server of this home", "kill", "abc")
}

func TestCommandsCoverAllReplicas(t *testing.T) {
	first, second := startReplicas(t)
	ann := connect(second, first.Token, "ann")
	admin := remote(t, first, first.NewToken(t, "--tenant", "test", "--admin"))
	for _, sh := range []shell{admin, at(first)} { // the home's commands reach the first, too
		oneShot := background(t, ann, "", hog)
		if sh.run(t, "kill", sh.awaitHog(t, client.KindOneShot, "ann").ID); oneShot() != client.StatusCancelled {
			t.Errorf("the call ended as %s", oneShot())
		}
		sandbox := open(t, ann, client.StateMemory)
		background(t, ann, sandbox, hog)
		if sh.run(t, "kill", sh.awaitHog(t, client.KindSandbox, "ann").ID); sh.listed(t, sandbox).ID != "" {
			t.Error("the sandbox is still there")
		}
	}
	if got := printed[[]client.OwnerUsage](t, admin, "usage"); len(got) != 1 || got[0].Calls != 4 || got[0].CPUMS < 1000 {
		t.Errorf("got %+v", got)
	}

	if testkit.Thorough() {
		testkit.Check(t, syscall.Kill(second.Pid(), syscall.SIGSTOP))
		if got := admin.try("ps"); !strings.Contains(got.stderr, "did not answer") {
			t.Errorf("with a silent replica, got %+v", got)
		}
		admin.refuses(t, "did not answer", "kill", "abc")
	}
	second.Kill()
	if got := admin.run(t, "ps"); got.stderr != "" {
		t.Errorf("with a replica gone, got %+v", got)
	}
}
