package cli_test

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

const script = `import sys
print("é😀 <b>")
sys.stderr.buffer.write(b"\xff")
open("a.txt", "w").write("a")
display("shown")
raise KeyError("région")
`

// withResult leaves script.py, its result.json and public.pem.
func withResult(t *testing.T) *user {
	u := newUser(t)
	u.write("script.py", script)
	u.write("result.json", u.run("sealbox", "run", "script.py", "--json"))
	u.write("public.pem", u.run("sealbox", "key", "public"))
	return u
}

func (u *user) refuses(reason string, args ...string) {
	u.t.Helper()
	if got := u.try("sealbox", append([]string{"verify"}, args...)...); got.code != 1 || got.stdout != "" || !strings.Contains(got.stderr, reason) {
		u.t.Errorf("verify %s: got %#v, want a failure with %q", args, got, reason)
	}
}

func TestAChangeToAnyFieldIsNamed(t *testing.T) {
	t.Parallel()
	u := withResult(t)
	var fields map[string]json.RawMessage
	testkit.Check(t, json.Unmarshal([]byte(u.read("result.json")), &fields))
	if len(fields) < 12 {
		t.Fatalf("the result has only %d fields", len(fields))
	}
	// These would make the file pass for something that gets a lighter check.
	for _, name := range []string{"payload", "dsseEnvelope", "run_result", "msg_out", "_meta", "receipts", "value"} {
		fields[name] = fields["receipt"]
		u.write("changed.json", string(testkit.Must(json.Marshal(fields))))
		u.refuses(name+" is not covered", "changed.json")
		delete(fields, name)
	}
	for name, was := range maps.Clone(fields) {
		fields[name] = json.RawMessage(`"AAAA"`)
		u.write("changed.json", string(testkit.Must(json.Marshal(fields))))
		u.refuses(name, "changed.json")
		delete(fields, name)
		u.write("changed.json", string(testkit.Must(json.Marshal(fields))))
		u.refuses(name, "changed.json")
		fields[name] = was
	}
}

func TestResultsAndKeysAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	u := withResult(t)
	wide := func(order binary.AppendByteOrder, text string) string {
		var raw []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
			raw = order.AppendUint16(raw, unit)
		}
		return string(raw)
	}
	sorted := u.run(testkit.Python(t), "-X", "utf8", "-m", "json.tool", "--sort-keys", "--no-ensure-ascii", "--tab", "result.json")
	key := u.read("public.pem")
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, save := range map[string]func(string) string{
		"re-indented": strings.TrimSpace,
		"Notepad":     func(text string) string { return "\ufeff" + crlf(text) },
		"PowerShell":  func(text string) string { return wide(binary.LittleEndian, crlf(text)) },
		"big-endian":  func(text string) string { return wide(binary.BigEndian, text) },
	} {
		u.write(name+".json", save(sorted))
		u.write(name+".pem", save(key))
		u.run("sealbox", "verify", name+".json", "--key", name+".pem", "--code", "script.py")
		u.write(name+".json", save(strings.Replace(sorted, "é😀", "e😀", 1)))
		u.refuses("stdout does not match", name+".json", "--key", name+".pem")
	}
}

func TestOpenSSLByTheDocs(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "openssl")
	u, steps := withResult(t), snippet(t, "docs/receipts.md", "## With openssl", "sh")
	if got := u.run("sh", "-ec", steps); got != "Verified OK\n" {
		t.Errorf("got %q", got)
	}
	u.write("result.json", strings.Replace(u.read("result.json"), `"payload":"eyJf`, `"payload":"eyJg`, 1))
	if got := u.try("sh", "-ec", steps); got.code != 1 || !strings.Contains(got.stdout, "Verification") {
		t.Errorf("with a changed payload: %#v", got)
	}
}

func TestCosignByTheDocs(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "cosign")
	u := withResult(t)
	offline := func() outcome {
		cmd := u.command("sh", "-ec", snippet(t, "docs/receipts.md", "## With cosign", "sh"))
		cmd.Env = append(cmd.Env, "HOME="+u.dir)
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET, // there is nobody to contact
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		return u.finish(cmd)
	}
	if got := offline(); got.code != 0 || !strings.Contains(got.stderr, "Verified OK") {
		t.Errorf("got %#v", got)
	}
	u.write("script.py", "print('other code')")
	if got := offline(); got.code == 0 || !strings.Contains(got.stderr, "digest") {
		t.Errorf("with other code: %#v", got)
	}
}

// fetch returns the body of a reply that must be a success.
func fetch(t *testing.T, token, method, path, body string, header ...string) string {
	t.Helper()
	req := testkit.Must(http.NewRequestWithContext(t.Context(), method, server(t).URL+path, strings.NewReader(body)))
	header = append(header, "Authorization", "Bearer "+token, "Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	testkit.Check(t, err)
	defer resp.Body.Close()
	reply := testkit.Must(io.ReadAll(resp.Body))
	if resp.StatusCode/100 != 2 {
		t.Fatalf("%s %s: %s\n%s", method, path, resp.Status, reply)
	}
	return string(reply)
}

func TestChains(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	c, token := newClient(t)
	sandbox, other := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{})).ID, testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{})).ID
	call := func(name, sandbox string) {
		u.write(name, u.run("sealbox", "run", "--server", server(t).URL, "--sandbox", sandbox, "--json", "-c", "print(1)"))
	}
	call("1", sandbox)
	call("2", sandbox)
	testkit.Must(c.PutFile(t.Context(), sandbox, "a.txt", strings.NewReader("a")))
	upload := testkit.Must(c.Sandbox(t.Context(), sandbox)).LastReceipt
	u.write("3", fetch(t, token, "GET", "/api/v1/receipts/"+upload, ""))
	call("4", sandbox)
	call("other", other)
	u.write("page", fetch(t, token, "GET", "/api/v1/sandboxes/"+sandbox+"/receipts", ""))

	for files, want := range map[string]string{
		"1 2 3 4":   "chain: 4 receipts, unbroken from the sandbox's start",
		"page":      "chain: 4 receipts, unbroken from the sandbox's start",
		"3 4":       "unbroken from entry 3",
		"1 --fresh": "demands met: fresh",
	} {
		if got := u.run("sealbox", strings.Fields("verify "+files)...); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", files, got)
		}
	}
	u.refuses(upload+", is missing", "1", "2", "4")
	u.refuses("out of order", "2", "1")
	u.refuses("repeated", "1", "1")
	u.refuses("different sandboxes", "other", "2")
	u.refuses("not fresh", "1", "2", "--fresh")
}

func TestARefusalCanBeVerified(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	s := testkit.StartServer(t, testkit.ServerOptions{Args: []string{"--policy", testkit.Root() + "/examples/policy/policy.toml"}})
	u.write("public.pem", string(s.PublicKey))
	u.write("code.py", "import ctypes")
	c := testkit.Must(client.New(s.URL, client.Options{Token: s.Token, Keys: testkit.Must(receipt.ParseKeys(s.PublicKey))}))
	_, err := c.Run(t.Context(), client.Request{Code: u.read("code.py")})
	problem, _ := errors.AsType[*client.Problem](err)
	u.write("problem.json", string(testkit.Must(json.Marshal(problem))))
	if got := u.run("sealbox", "verify", "problem.json", "--key", "public.pem", "--code", "code.py"); !strings.Contains(got, "deny no-native-calls") {
		t.Errorf("got %s", got)
	}
	u.refuses("records a refusal", "problem.json", "--key", "public.pem", "--fresh")
}

func TestRepliesOfEveryDoor(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	token := server(t).NewToken(t, "--tenant", tenant(t))
	post := func(path, body string, header ...string) string {
		return fetch(t, token, "POST", path, body, header...)
	}
	create := func(path, body string) (made struct {
		Response                                       struct{ Name string }
		SandboxID, EnvdAccessToken, TrafficAccessToken string
	}) {
		testkit.Check(t, json.Unmarshal([]byte(post(path, body, "X-API-Key", token)), &made))
		return made
	}
	const code = `print(6 * 7, 'é'); open('a.txt', 'w').write('a')`
	u.write("code.py", code)
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

	engine := create("/v1beta1/reasoningEngines", "{}").Response.Name
	sandbox := create("/v1beta1/"+engine+"/sandboxEnvironments", `{"spec":{"codeExecutionEnvironment":{}}}`).Response.Name
	vertex := post("/v1beta1/"+sandbox+"/:execute", `{"inputs":[{"mimeType":"application/json","data":"`+encode(`{"code":"`+code+`"}`)+`"}]}`)
	var chunks struct{ Outputs []struct{ Data []byte } }
	testkit.Check(t, json.Unmarshal([]byte(vertex), &chunks))

	e2b := create("/sandboxes", `{"templateID":"code-interpreter-v1"}`)
	mcp := post("/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"execute_code","arguments":{"code":"`+code+`"}}}`,
		"Accept", "application/json, text/event-stream")
	if _, data, streamed := strings.Cut(mcp, "data: "); streamed {
		mcp = data
	}
	for door, c := range map[string]struct{ reply, stdoutKey string }{
		"vertex":  {vertex, ""},
		"console": {string(chunks.Outputs[0].Data), `"msg_out":`},
		"fusion":  {post("/run_code", `{"language":"python","code":"`+code+`"}`), `"stdout":`},
		"mcp":     {mcp, `"stdout":`},
		"e2b": {post("/execute", `{"code":"`+code+`"}`, "E2b-Sandbox-Id", e2b.SandboxID, "E2b-Sandbox-Port", "49999",
			"X-Access-Token", e2b.EnvdAccessToken, "E2B-Traffic-Access-Token", e2b.TrafficAccessToken), `"text":`},
	} {
		u.write(door, c.reply)
		var proof struct {
			Receipts []struct{ Result client.Result }
		}
		testkit.Check(t, json.Unmarshal([]byte(u.run("sealbox", "verify", door, "--code", "code.py", "--json")), &proof))
		if got := proof.Receipts[0].Result.Stdout; got != "42 é\n" {
			t.Errorf("%s: the verified stdout is %q", door, got)
		}
		if c.stdoutKey != "" {
			u.write(door, strings.Replace(c.reply, c.stdoutKey+`"42`, c.stdoutKey+`"43`, 1))
			u.refuses("does not match the receipt", door)
		}
	}
}

func TestRunAndVerifyTellOfASandboxsFiles(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	c, _ := newClient(t)
	id := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{Env: map[string]string{"A": "1"}})).ID
	run := []string{"run", "--server", server(t).URL, "--sandbox", id, "--language", "bash", "-c"}
	if got := u.try("sealbox", append(run, "mkfifo first")...); !strings.Contains(got.stderr, `"first" was not kept`) {
		t.Errorf("got %+v", got)
	}
	u.write("result.json", u.run("sealbox", append(run, "mkfifo second", "--json")...))
	said := u.run("sealbox", "verify", "result.json", "--sandbox-var", "A=1")
	for _, want := range []string{`not kept "second"`, "  env  ", "  before  ", "  after  ", "demands met: sandbox-var"} {
		if !strings.Contains(said, want) {
			t.Errorf("%q is not in\n%s", want, said)
		}
	}
}
