package conformance_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

const rules = `
[rules.by-import]
deny = '"ctypes" in imports'
message = "no native calls"
[rules.by-code]
deny = 'code.contains("FORBIDDEN")'
[rules.by-stdin]
deny = 'stdin.contains("FORBIDDEN")'
[rules.by-variable]
deny = '"FORBIDDEN" in env'
[rules.by-upload]
deny = 'files.exists(f, f.text().contains("FORBIDDEN"))'
[rules.by-language]
deny = 'language == "bash"'
[rules.by-owner]
deny = 'tenant == "test" && subject == "banned"'
`

// save replaces a file in one step, and returns the digest of its content.
func save(t *testing.T, name, content string) string {
	t.Helper()
	testkit.Check(t, os.WriteFile(name+".new", []byte(content), 0o644))
	testkit.Check(t, os.Rename(name+".new", name))
	return receipt.Digest([]byte(content))
}

// expectRefusal returns the receipt that the ledger holds of it.
func expectRefusal(t *testing.T, c *client.Client, err error, rule, digest string) *receipt.Receipt {
	t.Helper()
	problem, ok := errors.AsType[*client.Problem](err)
	if !ok || problem.Status != http.StatusForbidden || problem.Code != client.CodePolicyDenied || problem.Rule != rule || !strings.Contains(problem.Detail, rule) {
		t.Fatalf("want a refusal by %s, got %+v", rule, err)
	}
	recorded, err := c.Receipt(t.Context(), testkit.Must(receipt.ParseEnvelope(problem.Receipt)).ID())
	testkit.Check(t, err)
	if want := (receipt.Policy{Digest: digest, Decision: receipt.Deny, Rule: rule}); recorded.Kind != receipt.KindRefusal || *recorded.Requested.Policy != want {
		t.Errorf("the ledger has a %s with %+v, want %+v", recorded.Kind, recorded.Requested.Policy, want)
	}
	return recorded
}

func TestPolicyThroughAServer(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "policy.toml")
	digest := save(t, file, rules)
	server := testkit.StartServer(t, testkit.ServerOptions{Args: []string{"--policy", file}})
	c, ctx := clientOf(server), t.Context()
	expectAllowed := func(t *testing.T, code string) {
		t.Helper()
		asked := run(t, c, "", client.Request{Code: code}).Verified.Requested
		if want := (receipt.Policy{Digest: digest, Decision: receipt.Allow}); asked.Policy == nil || *asked.Policy != want || asked.Code != receipt.Digest([]byte(code)) {
			t.Errorf("the receipt has the policy %+v and the code %s", asked.Policy, asked.Code)
		}
	}

	t.Run("judges every part of a call", func(t *testing.T) {
		expectAllowed(t, "print('import ctypes')")
		for rule, request := range map[string]client.Request{
			"by-import":   {Code: "import os, ctypes.util"},
			"by-code":     {CodeBase64: []byte("FORBIDDEN")},
			"by-stdin":    {Code: "1", StdinBase64: []byte("\xffFORBIDDEN")},
			"by-variable": {Code: "1", Env: map[string]string{"FORBIDDEN": ""}},
			"by-upload":   {Code: "1", Files: []client.InputFile{{Path: "a", Content: "FORBIDDEN"}}},
			"by-language": {Code: "true", Language: client.Bash},
		} {
			_, err := c.Run(ctx, request)
			if recorded := expectRefusal(t, c, err, rule, digest); recorded.Requested.Code != receipt.Digest(request.CodeBytes()) {
				t.Errorf("the refusal by %s names other code", rule)
			}
		}
		banned := c.WithSubject("banned")
		_, err := banned.Run(ctx, client.Request{Code: "1"})
		expectRefusal(t, banned, err, "by-owner", digest)
	})

	t.Run("lets nothing refused into a sandbox", func(t *testing.T) {
		kept := open(t, c, client.StateFiles)
		_, err := c.Do(ctx, client.Request{Code: "open('ran', 'w') # FORBIDDEN"}, client.Call{Sandbox: kept, Started: func(string) { t.Error("it started") }})
		expectRefusal(t, c, err, "by-code", digest)
		_, err = c.PutFile(ctx, kept, "a.txt", strings.NewReader("FORBIDDEN"))
		refusal := expectRefusal(t, c, err, "by-upload", digest)
		got := run(t, c, kept, client.Request{Code: "import os; print(os.listdir())"})
		if got.Stdout != "[]\n" || got.Verified.Observed.Previous != refusal.ID {
			t.Errorf("the workspace holds %s, and the chain skips the refusal: %+v", got.Stdout, got.Verified.Observed)
		}
	})

	t.Run("reloads, and keeps the last good file", func(t *testing.T) {
		digest = save(t, file, "\uFEFF[rules.newer]\r\ndeny = '\"json\" in imports'\r\n")
		for range 2 {
			expectAllowed(t, "import ctypes")
			_, err := c.Run(ctx, client.Request{Code: "import json"})
			expectRefusal(t, c, err, "newer", digest)
			save(t, file, "[rules.broken]\n\ndeny = 'no_such_variable'\n")
		}
		if !strings.Contains(server.Log(), "policy.toml:3") {
			t.Error("the log does not give the bad file's line")
		}
	})

	t.Run("asks the webhook, and fails closed", func(t *testing.T) {
		var down atomic.Bool
		scanner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if down.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			var call struct{ Code string }
			_ = json.NewDecoder(r.Body).Decode(&call)
			_ = json.NewEncoder(w).Encode(map[string]bool{"allow": call.Code == "'good'"})
		}))
		defer scanner.Close()
		digest = save(t, file, "[webhook]\ntimeout = '30s'\nurl = '"+scanner.URL+"'\n")
		expectAllowed(t, "'good'")
		_, err := c.Run(ctx, client.Request{Code: "'bad'"})
		expectRefusal(t, c, err, "webhook", digest)
		down.Store(true)
		_, err = c.Run(ctx, client.Request{Code: "'good'"})
		expectRefusal(t, c, err, "webhook", digest)
	})
}

func TestPolicyOnTheCommandLine(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	good, bad, script := home+"/good.toml", home+"/bad.toml", home+"/script.py"
	digest := save(t, good, rules)
	save(t, bad, "[rules.a]\n\ndeny = 'code +'\n")
	save(t, script, "\uFEFFimport ctypes\r\n")

	expectCommand(t, home, 1, "by-import", "policy", "check", "--policy", good, script)
	expectCommand(t, home, 0, digest, "policy", "check", "--policy", good, "-c", "import json")
	expectCommand(t, home, 0, "valid", "policy", "check", filepath.Join(testkit.Root(), "examples/policy/policy.toml"))
	expectCommand(t, home, 125, "bad.toml:3", "policy", "check", "--policy", bad, script)
	expectCommand(t, home, 125, "by-import", "run", "--policy", good, script)
	expectCommand(t, home, 0, "ran", "run", "--policy", good, "-c", "print('ran')")
	expectCommand(t, home, 125, "bad.toml:3", "run", "--policy", bad, "-c", "print('ran')")
	expectCommand(t, home, 1, "bad.toml:3", "serve", "--listen", "127.0.0.1:0", "--policy", bad)
}
