package service

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func nativeOwnerCases() map[string]ownerCase {
	cases := map[string]ownerCase{}
	// add makes a sandbox with a variable, a file and a receipt, and fills a route in with them.
	add := func(route, body string, kind probeKind, secret string, headers ...string) {
		cases[route] = func(t *testing.T, owner caller) probe {
			sandbox := owner.sandbox(t, memory)
			run := owner.run(t, sandbox, "x = 'hidden' * 2\nn = open('notes.txt', 'w').write(x)", "")
			var snapshot client.Snapshot
			if strings.Contains(route, "v1/snapshots") {
				snapshot = decode[client.Snapshot](t, owner.send(t, "POST /api/v1/sandboxes/"+sandbox+"/snapshots", ""), 201)
			}
			var process command
			if strings.Contains(route, "/processes") {
				process = owner.launch(t, sandbox, client.ProcessRequest{Command: "cat notes.txt -", Terminal: &client.Terminal{Cols: 80, Rows: 24}})
				awaitText(t, process.follow(t), "hiddenhidden")
			}
			fill := strings.NewReplacer(
				"{process}", process.ID, "{tenant}", run.Verified.Requested.Tenant,
				"snapshots/{id}", "snapshots/"+snapshot.ID,
				"sandboxes/{id}", "sandboxes/"+sandbox, "executions/{id}", "executions/"+run.ID, "receipts/{id}", "receipts/"+run.Verified.ID,
				"{path...}", "notes.txt", "{sandbox}", sandbox,
			).Replace
			return probe{kind: kind, secret: fill(secret), send: func(c caller) reply { return c.send(t, fill(route), body, headers...) }}
		}
	}
	add("GET /api/v1/executions/{id}/receipt", "", named, "payload")
	add("GET /api/v1/activity", "", unnamed, "{sandbox}")
	add("GET /api/v1/usage", "", unnamed, `"{tenant}","subject":"alice"`)
	add("GET /api/v1/receipts/{id}", "", named, "payload")
	add("POST /api/v1/sandboxes", "", unnamed, "")
	add("GET /api/v1/sandboxes", "", unnamed, "{sandbox}")
	add("GET /api/v1/sandboxes/{id}", "", named, "{sandbox}")
	add("PATCH /api/v1/sandboxes/{id}", `{"ttl_seconds": 900}`, named, "{sandbox}")
	add("DELETE /api/v1/sandboxes/{id}", "", named, "")
	add("POST /api/v1/sandboxes/{id}/executions", codeBody("print(x)"), named, "hiddenhidden", "Accept", "text/event-stream")
	for _, verb := range []string{"pause", "resume", "snapshots"} {
		add("POST /api/v1/sandboxes/{id}/"+verb, "", named, "{sandbox}")
	}
	add("POST /api/v1/sandboxes/{id}/forks", "", named, "last_receipt")
	add("GET /api/v1/snapshots", "", unnamed, "{sandbox}")
	add("GET /api/v1/snapshots/{id}", "", named, "{sandbox}")
	add("DELETE /api/v1/snapshots/{id}", "", named, "")
	add("GET /api/v1/sandboxes/{id}/receipts", "", named, "payload")
	add("GET /api/v1/sandboxes/{id}/files", "", named, "notes.txt")
	add("PUT /api/v1/sandboxes/{id}/files/{path...}", "new", named, "")
	add("GET /api/v1/sandboxes/{id}/files/{path...}", "", named, "hiddenhidden")
	add("DELETE /api/v1/sandboxes/{id}/files/{path...}", "", named, "")
	add("GET /api/v1/sandboxes/{id}/archive", "", named, "hiddenhidden")
	add("PUT /api/v1/sandboxes/{id}/archive", string(make([]byte, 1024)), named, "") // an empty tar
	add("POST /api/v1/sandboxes/{id}/processes", `{"command": "true"}`, named, "running")
	add("GET /api/v1/sandboxes/{id}/processes", "", named, "{process}")
	add("GET /api/v1/sandboxes/{id}/processes/{process}", "", named, "cat notes")
	add("GET /api/v1/sandboxes/{id}/processes/{process}/output", "", named, "hiddenhidden")
	add("POST /api/v1/sandboxes/{id}/processes/{process}/input", "text", named, "")
	add("POST /api/v1/sandboxes/{id}/processes/{process}/signal", `{"signal": "KILL"}`, named, "")
	add("POST /api/v1/sandboxes/{id}/processes/{process}/resize", `{"cols": 9, "rows": 9}`, named, "")
	add("GET /api/v1/environments", "", unnamed, "")
	add("GET /api/v1/keys", "", tokenless, "")
	add("GET /api/v1/openapi.json", "", tokenless, "")

	add("POST /api/v1/sandboxes/{id}/previews", `{"port": 8000}`, named, "{sandbox}")
	for _, route := range []string{"/api/v1/sandboxes/{id}/ports/{port}", "/api/v1/sandboxes/{id}/ports/{port}/{path...}"} {
		cases[route] = func(t *testing.T, owner caller) probe {
			line := strings.NewReplacer("{id}", owner.site(t).id, "{port}", "8000", "{path...}", "echo").Replace("GET " + route)
			return probe{secret: "localhost:8000", send: func(c caller) reply { return c.send(t, line, "") }}
		}
	}

	// An idempotency key names an answer, and is its owner's too.
	cases["POST /api/v1/executions"] = func(t *testing.T, owner caller) probe {
		send := func(c caller) reply {
			return c.send(t, "POST /api/v1/executions", codeBody("1"), "Idempotency-Key", "same")
		}
		return probe{kind: unnamed, send: send, secret: decode[client.Result](t, send(owner), 200).ID}
	}
	// A grading's receipt is its owner's, as a call's is.
	cases["POST /api/v1/gradings"] = func(t *testing.T, owner caller) probe {
		send := func(c caller) reply {
			return c.send(t, "POST /api/v1/gradings", `{"code": "", "cases": [{"stdout": ""}]}`)
		}
		id := decode[client.Grading](t, send(owner), 200).ID
		return probe{kind: unnamed, send: func(c caller) reply {
			if found := c.send(t, "GET /api/v1/executions/"+id+"/receipt", "").status == 200; found != (c == owner) {
				t.Errorf("the grading's receipt was found: %t", found)
			}
			return send(c)
		}}
	}
	// A watch has no end, so this one is of a file, which only its owner is told.
	cases["GET /api/v1/sandboxes/{id}/watch"] = func(t *testing.T, owner caller) probe {
		sandbox := owner.sandbox(t, files)
		owner.put(t, sandbox, "a", "")
		return probe{status: 409, send: func(c caller) reply { return c.send(t, "GET /api/v1/sandboxes/"+sandbox+"/watch?path=a", "") }}
	}
	cases["GET /api/v1/receipts"] = func(t *testing.T, owner caller) probe {
		run := owner.run(t, "", "", "")
		line := "GET /api/v1/receipts?since=" + run.Verified.Observed.Finished.UTC().Format(time.RFC3339Nano)
		return probe{kind: unnamed, secret: string(testkit.Must(json.Marshal(run.Receipt))), send: func(c caller) reply { return c.send(t, line, "") }}
	}
	cases["GET /api/v1/executions/{id}"] = func(t *testing.T, owner caller) probe {
		call := owner.begin(t, "", sleeper)
		return probe{secret: "one-shot", send: func(c caller) reply { return c.send(t, "GET /api/v1/executions/"+call.id, "") }}
	}
	cases["POST /api/v1/executions/{id}/cancel"] = func(t *testing.T, owner caller) probe {
		call := owner.begin(t, "", sleeper)
		return probe{send: func(c caller) reply {
			if c == owner && c.send(t, "GET /api/v1/executions/"+call.id+"/receipt", "").status != 404 {
				t.Error("a stranger ended the call")
			}
			return c.send(t, "POST /api/v1/executions/"+call.id+"/cancel", "")
		}}
	}
	cases["POST /api/v1/executions/{id}/tool_results"] = func(t *testing.T, owner caller) probe {
		options := client.Options{Token: owner.token, Subject: owner.subject, Keys: testkit.Must(receipt.ParseKeys(owner.server.PublicKey))}
		route, asked := make(chan string, 1), make(chan string, 1)
		// The client's own answer is held back, and sent by the probe.
		options.HTTP = &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			if !strings.HasSuffix(r.URL.Path, "/tool_results") {
				return http.DefaultTransport.RoundTrip(r)
			}
			route <- "POST " + r.URL.Path
			asked <- string(testkit.Must(io.ReadAll(r.Body)))
			<-r.Context().Done()
			return nil, r.Context().Err()
		})}
		tool := client.NewFunction("tool", "", func(context.Context, struct{}) (int, error) { return 1, nil })
		go func() {
			_, _ = testkit.Must(client.New(owner.server.URL, options)).Do(t.Context(), client.Request{Code: "tool()"}, client.Call{Tools: client.Functions{tool}})
			close(route)
			close(asked)
		}()
		line, body := <-route, <-asked
		return probe{send: func(c caller) reply { return c.send(t, line, body) }}
	}
	return cases
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAdminListsAndEndsButDoesNotRead(t *testing.T) {
	s := shared(t)
	alice, admin := tenant(t, s).as("alice"), tenant(t, s, "--admin")
	sandbox := alice.sandbox(t, files)
	alice.put(t, sandbox, "a", "private")

	page := decode[client.SandboxPage](t, admin.send(t, "GET /api/v1/sandboxes", ""), 200)
	if !slices.ContainsFunc(page.Sandboxes, func(s client.Sandbox) bool { return s.ID == sandbox && s.Subject == "alice" }) {
		t.Errorf("the admin's list is %+v", page)
	}
	admin.send(t, "GET /api/v1/sandboxes/"+sandbox+"/files/a", "").problem(t, 404, "not_found", "")
	admin.send(t, "POST /api/v1/sandboxes/"+sandbox+"/executions", codeBody("1")).problem(t, 404, "not_found", "")
	if got := admin.send(t, "DELETE /api/v1/sandboxes/"+sandbox, ""); got.status != 204 {
		t.Errorf("got %v", got)
	}
	alice.send(t, "GET /api/v1/sandboxes/"+sandbox, "").problem(t, 404, "not_found", "")
}

func TestTokensAndSubjects(t *testing.T) {
	s := shared(t)
	const list = "GET /api/v1/sandboxes"
	free, pinned, demanding := tenant(t, s), tenant(t, s, "--subject", "bob"), tenant(t, s, "--require-subject")

	free.send(t, list, "", "Sealbox-Subject", "").problem(t, 400, "invalid_request", "is empty")
	free.as("a").send(t, list, "", "Sealbox-Subject", "b").problem(t, 400, "invalid_request", "more than one")
	free.as(strings.Repeat("x", 257)).send(t, list, "").problem(t, 400, "invalid_request", "longer")
	demanding.send(t, list, "").problem(t, 400, "invalid_request", "needs a subject")
	pinned.as("alice").send(t, list, "").problem(t, 401, "unauthenticated", "pinned")
	if got := pinned.run(t, "", "", "").Verified.Requested; got.Subject != "bob" || got.Tenant != t.Name() {
		t.Errorf("the receipt's owner is %q, %q", got.Tenant, got.Subject)
	}
	demanding.as("Zoë 李").run(t, "", "", "")

	listed := s.Run(t, "token", "list", "--tenant", t.Name())
	if strings.Count(listed, "active") != 3 || strings.Contains(listed, free.token) {
		t.Errorf("the list is:\n%s", listed)
	}
	s.Run(t, "token", "revoke", free.token)
	refused := free.send(t, list, "")
	refused.problem(t, 401, "unauthenticated", "revoked")
	if !strings.HasPrefix(refused.header.Get("WWW-Authenticate"), "Bearer") {
		t.Errorf("the headers are %v", refused.header)
	}
	pinned.run(t, "", "", "")
}
