package service

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestSandboxLife(t *testing.T) {
	c := tenant(t, shared(t))
	created := c.send(t, "POST /api/v1/sandboxes", "")
	made := decode[client.Sandbox](t, created, 201)
	if made.State != client.StateFiles || made.Generation != 1 || made.ExpiresAt.Sub(made.CreatedAt) != time.Hour {
		t.Errorf("got %+v", made)
	}
	at := created.header.Get("Location")
	if got := decode[client.Sandbox](t, c.send(t, "GET "+at, ""), 200); !reflect.DeepEqual(got, made) {
		t.Errorf("made %+v, and read %+v", made, got)
	}
	if later := decode[client.Sandbox](t, c.send(t, "PATCH "+at, `{"ttl_seconds": 86400}`), 200); later.ExpiresAt.Sub(made.CreatedAt) < 24*time.Hour {
		t.Errorf("got %+v", later)
	}

	c.put(t, made.ID, "in put/é%?#.txt", "hi")
	bash := c.try(t, made.ID, client.Request{Code: `cat in*/*; echo there > out`, Language: client.Bash, Limits: patient})
	if bash.Stdout != "hi" || len(bash.Files) != 1 || string(bash.Files[0].Content) != "there\n" {
		t.Errorf("got %s", bash.JSON)
	}
	if part := c.send(t, "GET "+at+"/files/out", "", "Range", "bytes=1-3"); part.status != 206 || part.body != "her" {
		t.Errorf("a range: %v", part)
	}
	c.send(t, "DELETE "+at+"/files/out", "")
	c.send(t, "GET "+at+"/files/out", "").problem(t, 404, "not_found", "no file")
	last := c.run(t, made.ID, "import os; print(os.listdir())", "['in put']\n")
	want := []receipt.Kind{receipt.KindFileChange, receipt.KindExecution, receipt.KindFileChange, receipt.KindExecution}
	if got := kinds(t, c, last); !slices.Equal(got, want) {
		t.Errorf("the chain is %v", got)
	}

	c.send(t, "PATCH "+at, `{"ttl_seconds": 1}`)
	c.awaitStatus(t, "GET "+at, 404)
	testkit.Eventually(t, func() error {
		_, err := os.Stat(filepath.Join(c.server.Home, "data", "workspaces", made.ID))
		return require(os.IsNotExist(err), "an expired sandbox's files are still on the disk")
	})
	if _, err := c.client().ExecutionReceipt(t.Context(), last.ID); err != nil {
		t.Errorf("its receipt went with it: %v", err)
	}
}

func TestListsArePaged(t *testing.T) {
	c := tenant(t, shared(t))
	var sandbox string
	for range 5 {
		sandbox = c.sandbox(t, files)
	}
	for i := range 5 {
		c.put(t, sandbox, fmt.Sprint("d/", i), "x")
	}
	for field, path := range map[string]string{"sandboxes": "", "files": "/" + sandbox + "/files", "receipts": "/" + sandbox + "/receipts"} {
		list := "GET /api/v1/sandboxes" + path
		var paged []any
		pages := 0
		for cursor := ""; pages == 0 || cursor != ""; pages++ {
			page := decode[map[string]any](t, c.send(t, list+"?limit=2&cursor="+cursor, ""), 200)
			paged = append(paged, page[field].([]any)...)
			cursor, _ = page["next_cursor"].(string)
		}
		if all := decode[map[string][]any](t, c.send(t, list, ""), 200)[field]; pages != 3 || len(all) != 5 || fmt.Sprint(all) != fmt.Sprint(paged) {
			t.Errorf("%s: %d pages have %v, and one has %v", field, pages, paged, all)
		}
		for _, limit := range []string{"0", "-1", "two", ""} {
			c.send(t, list+"?limit="+limit, "").problem(t, 400, "invalid_request", "limit")
		}
		c.send(t, list+"?cursor=%21", "").problem(t, 400, "invalid_request", "cursor")
	}
	if got := c.as("new").send(t, "GET /api/v1/sandboxes", ""); got.body != "{\"sandboxes\":[]}\n" {
		t.Errorf("an empty list is %v", got)
	}
}

func TestEvents(t *testing.T) {
	c := callerOf(shared(t))
	const code = `
import sys
print("\n\nevent: result\ndata: {}\r\r", flush=True)
sys.stderr.buffer.write(b"\xff"), sys.stderr.flush()
display("shown")
`
	got := c.send(t, "POST /api/v1/executions", codeBody(code), "Accept", "application/json, text/event-stream;q=0.9")
	var names []string
	data := map[string]string{}
	for event := range strings.SplitSeq(strings.TrimSpace(strings.ReplaceAll(got.body, "\n\n:\n\n", "\n\n")), "\n\n") {
		name, text, _ := strings.Cut(strings.TrimPrefix(event, "event: "), "\ndata: ")
		if strings.ContainsAny(name+text, "\r\n") {
			t.Fatalf("an event is %q", event)
		}
		names, data[name] = append(names, name), text
	}
	if got.header.Get("Content-Type") != "text/event-stream" || len(data) != 5 || names[0] != "started" || slices.Index(names, "result") != len(names)-1 {
		t.Fatalf("got %v", got)
	}
	result, _, err := receipt.OpenResult([]byte(data["result"]), testkit.Must(receipt.ParseKeys(c.server.PublicKey)))
	if err != nil || data["started"] != `{"id":"`+result.ID+`"}` || data["stderr"] != `{"text":"�","base64":"/w=="}` || !strings.Contains(data["display"], "shown") {
		t.Errorf("got %v, %v", data, err)
	}
	c.send(t, "POST /api/v1/executions", `{"code": "", "language": "perl"}`, "Accept", "text/event-stream").problem(t, 400, "invalid_request", "perl")
}

// leave starts a streamed call, disconnects once it has started, and returns its id.
func (c caller) leave(t *testing.T, line, body string, headers ...string) (id string) {
	t.Helper()
	response, err := web.Do(c.request(t, line, strings.NewReader(body), append(headers, "Accept", "text/event-stream")...))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if _, err := fmt.Fscanf(bufio.NewReader(response.Body), "event: started\ndata: {\"id\":%q}", &id); err != nil {
		t.Fatalf("%s: %v", response.Status, err)
	}
	return id
}

func TestDisconnectCancels(t *testing.T) {
	c := tenant(t, shared(t))
	id := c.leave(t, "POST /api/v1/executions", codeBody(sleeper))
	c.awaitStatus(t, "GET /api/v1/executions/"+id+"/receipt", 200)
	if got := testkit.Must(c.client().ExecutionReceipt(t.Context(), id)).Observed.Status; got != client.StatusCancelled {
		t.Errorf("its status is %s", got)
	}

	// With no stream too, and after a body large enough to be read in pieces.
	sandbox := c.sandbox(t, files)
	awaitMetric(t, c.server, "sealbox_executions_running", 0)
	ctx, disconnect := context.WithCancel(t.Context())
	go func(api *client.Client) {
		_, _ = api.RunIn(ctx, sandbox, client.Request{Code: sleeper, Stdin: strings.Repeat("x", 2<<20), Limits: patient})
	}(c.client())
	awaitMetric(t, c.server, "sealbox_executions_running", 1)
	disconnect()
	awaitMetric(t, c.server, "sealbox_executions_running", 0)
}

func TestIdempotencyKey(t *testing.T) {
	c := tenant(t, shared(t))
	create := func(body string) reply { return c.send(t, "POST /api/v1/sandboxes", body, "Idempotency-Key", "make") }
	sandbox := decode[client.Sandbox](t, create(`{"state": "memory"}`), 201).ID
	if again := decode[client.Sandbox](t, create(`{"state": "memory"}`), 201); again.ID != sandbox {
		t.Error("a repeat made another sandbox")
	}
	create(`{}`).problem(t, 409, "conflict", "another request")

	c.run(t, sandbox, "n = 0", "")
	line, body := "POST /api/v1/sandboxes/"+sandbox+"/executions", codeBody("import time\ntime.sleep(0.2)\nn += 1\nprint(n)")
	id := c.leave(t, line, body, "Idempotency-Key", "add")
	first := c.send(t, line, body, "Idempotency-Key", "add")
	if result := decode[client.Result](t, first, 200); result.ID != id || result.Status != client.StatusOK || result.Stdout != "1\n" {
		t.Errorf("got %v", first)
	}
	if again := c.send(t, line, body, "Idempotency-Key", "add"); again.body != first.body {
		t.Errorf("got %v, and then %v", first, again)
	}
	c.send(t, line, codeBody("n += 2"), "Idempotency-Key", "add").problem(t, 409, "conflict", "another request")
	c.send(t, line, body, "Idempotency-Key", "").problem(t, 400, "invalid_request", "Idempotency-Key")
	c.run(t, sandbox, "print(n)", "1\n")
}

func TestLedgerHoldsNoCodeOutputOrToken(t *testing.T) {
	s := start(t)
	c := callerOf(s)
	const secret = "a-needle-of-some-length"
	request := client.Request{Code: "print(input()) # " + secret + "\nraise ValueError('" + secret + "')", Stdin: secret, Env: map[string]string{"A": secret}}
	runs := []*client.Execution{c.try(t, "", request), c.try(t, c.sandbox(t, memory), request)}
	s.Kill()

	var kept []byte
	_ = filepath.WalkDir(s.Home, func(path string, entry os.DirEntry, _ error) error {
		if entry.Type().IsRegular() {
			kept = append(kept, testkit.Must(os.ReadFile(path))...)
		}
		return nil
	})
	for _, run := range runs {
		kept = append(kept, run.Receipt.Payload...) // as it is before its base64
		if !strings.Contains(string(kept[:len(kept)-len(run.Receipt.Payload)]), run.Verified.ID) {
			t.Error("the receipt is not in the home")
		}
	}
	if text := string(kept) + s.Log(); strings.Contains(text, secret) || strings.Contains(text, c.token[4:]) {
		t.Error("the home or the log holds the code, the output or the token")
	}
}
