// Package budget runs real servers on too little memory or disk, with tenants that take all that they can.
package budget

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const smallMachine = 1536 << 20

// A user makes calls as one tenant.
type user struct {
	*client.Client
	t       *testing.T
	retries int // of a call that is busy
}

// retrying returns a user who may be told to wait, as one over its share is on a slow machine.
func (u user) retrying() user {
	u.retries = 10
	return u
}

func userOf(t *testing.T, s *testkit.Server, tenant string) user {
	options := client.Options{Token: s.NewToken(t, "--tenant", tenant), Keys: testkit.Must(receipt.ParseKeys(s.PublicKey))}
	return user{testkit.Must(client.New(s.URL, options)), t, 0}
}

func (u user) open(state client.State, limits client.Limits) string {
	u.t.Helper()
	made, err := u.CreateSandbox(u.t.Context(), client.SandboxRequest{State: state, Limits: limits})
	testkit.Check(u.t, err)
	return made.ID
}

func (u user) try(sandbox, code string, limits client.Limits) (*client.Execution, error) {
	limits.TimeoutSeconds = 300
	run, err := u.Do(u.t.Context(), client.Request{Code: code, InlineFiles: new(false), Limits: limits}, client.Call{Sandbox: sandbox})
	if p, ok := errors.AsType[*client.Problem](err); ok && p.Code == client.CodeBusy && u.retries > 0 {
		u.retries--
		return u.try(sandbox, code, limits)
	}
	return run, err
}

// prints runs code that must reach its end, having printed this and lost nothing.
func (u user) prints(sandbox, code, stdout string) *client.Execution {
	u.t.Helper()
	run, err := u.try(sandbox, code, client.Limits{})
	if err != nil {
		u.t.Fatalf("%.80q: %v", code, err)
	}
	if run.Status != client.StatusOK || run.Stdout != stdout || run.StateLost || len(run.VariablesLost) > 0 {
		u.t.Fatalf("%.80q should print %q: %.700s", code, stdout, run.JSON)
	}
	return run
}

func wantProblem(t *testing.T, err error, code, part string) {
	t.Helper()
	if p, ok := errors.AsType[*client.Problem](err); !ok || p.Code != code || !strings.Contains(p.Detail, part) {
		t.Fatalf("got %v, want %s with %q", err, code, part)
	}
}

func awaitLog(t *testing.T, s *testkit.Server, pattern string) {
	t.Helper()
	testkit.Eventually(t, func() error {
		if !regexp.MustCompile(pattern).MatchString(s.Log()) {
			return fmt.Errorf("the log has no %q", pattern)
		}
		return nil
	})
}
