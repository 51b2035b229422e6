package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A toolLie is what a proxy changes in one kind of request, or in the events.
type toolLie struct {
	route, old, with string
	refusal          int // the status with which it turns the first such request away, in place of that
	want             string
}

var toolLies = []toolLie{
	{want: "given"},
	{route: "tool_results", old: "given", with: "taken", want: caught},
	{route: "tool_results", old: `"value"`, with: `"error"`, want: caught},
	{route: "events", old: "asked", with: "other", want: caught},
	{route: "executions", old: `[{"name"`, with: `[{"name":"more"},{"name"`, want: caught},
	{route: "tool_results", refusal: http.StatusServiceUnavailable, want: "given"},
	{route: "tool_results", refusal: http.StatusForbidden, want: "Problem"},
}

type replacing struct {
	http.ResponseWriter
	toolLie
}

func (r replacing) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r replacing) Write(p []byte) (int, error) {
	_, err := r.ResponseWriter.Write(bytes.ReplaceAll(p, []byte(r.old), []byte(r.with)))
	return len(p), err
}

// testToolLies gives call the address of each proxy, and wants a line for each.
func testToolLies(t *testing.T, call func(urls ...string) string) {
	proxy := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(server(t).URL)))
	var urls, want []string
	for _, l := range toolLies {
		refusals := make(chan int, 1)
		if l.refusal != 0 {
			refusals <- l.refusal
		}
		liar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body := testkit.Must(io.ReadAll(r.Body))
			switch isMeant := l.route == path.Base(r.URL.Path); {
			case isMeant && len(refusals) > 0:
				w.WriteHeader(<-refusals)
				return
			case isMeant:
				body = bytes.Replace(body, []byte(l.old), []byte(l.with), 1)
			case l.route == "events":
				w = replacing{w, l}
			}
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			proxy.ServeHTTP(w, r)
		}))
		defer liar.Close()
		urls, want = append(urls, liar.URL), append(want, l.want)
	}
	if got := strings.Fields(call(urls...)); !slices.Equal(got, want) {
		t.Errorf("behind the proxies the calls gave %q, want %q", got, want)
	}
}

func TestGoToolsAreHeldAgainstTheReceipt(t *testing.T) {
	t.Parallel()
	s := server(t)
	options := client.Options{Token: s.NewToken(t, "--tenant", tenant(t)), Keys: testkit.Must(receipt.ParseKeys(s.PublicKey))}
	type query struct {
		Text  string `json:"text" description:"What to say."`
		Count *int   `json:"count,omitempty"`
	}
	echo := client.NewFunction("echo", "Says it.", func(_ context.Context, q query) (string, error) {
		if q.Count != nil {
			return strings.Repeat("x", *q.Count), nil
		}
		return "given", nil
	})
	run := func(url, code string) (*client.Execution, error) {
		return testkit.Must(client.New(url, options)).Do(t.Context(), client.Request{Code: code}, client.Call{Tools: client.Functions{echo}})
	}
	testToolLies(t, func(urls ...string) (lines string) {
		for _, url := range urls {
			got, err := run(url, "print(echo(text='asked'))")
			if _, refused := errors.AsType[*client.Problem](err); refused {
				lines += "Problem\n"
			} else if errors.Is(err, client.ErrUnverified) {
				lines += caught + "\n"
			} else {
				lines += testkit.Must(got, err).Stdout
			}
		}
		return lines
	})

	got := testkit.Must(run(s.URL, `import inspect
print(inspect.signature(echo), repr(echo.__doc__))
for count in ("many", -1, 17_000_000):
    try: echo("a", count)
    except ToolError as error: print(str(error)[:21])`))
	if want := "(text: str, count: int = ...) 'Says it.\\n\\ntext: What to say.'\nthe arguments of echo\nthe tool panicked: st\nthe tool's answer was\n"; got.Stdout != want {
		t.Errorf("got %q%s", got.Stdout, got.Stderr)
	}
}

func TestMCPOffersTheToolsOfOtherServers(t *testing.T) {
	t.Parallel()
	type sum struct {
		Z int `json:"z"`
		A int `json:"a,omitempty"`
	}
	other := mcp.NewServer(&mcp.Implementation{Name: "other"}, nil)
	mcp.AddTool(other, &mcp.Tool{Name: "add-up", Description: "Adds.\nAt length."}, func(_ context.Context, _ *mcp.CallToolRequest, in sum) (*mcp.CallToolResult, sum, error) {
		if in.Z < 0 {
			return nil, sum{}, errors.New("too low")
		}
		return nil, sum{Z: in.Z + in.A}, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return other }, nil)
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Key") != "open sesame" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	defer remote.Close()
	u := newUser(t).ofServer()
	u.write("server.pem", string(server(t).PublicKey))
	// Another sealbox serves as the one on stdio.
	u.write("tools.json", fmt.Sprintf(`{"mcpServers": {"my.math": {"url": %q, "headers": {"Key": "open ${WORD}"}},
		"inner": {"command": "sealbox", "args": ["mcp", "--server", "${URL}", "--key", "server.pem"], "env": {"SEALBOX_TOKEN": "${SEALBOX_TOKEN}"}},
		"off": {"command": "missing", "disabled": true}}}`, remote.URL))
	u.env = append(u.env, "URL="+server(t).URL)
	if got := u.try("sealbox", "mcp", "--tools", "tools.json"); got.code == 0 || !strings.Contains(got.stderr, `"my.math": ${WORD} is not set`) {
		t.Errorf("with a variable missing: %+v", got)
	}
	u.write("loop.json", `{"mcpServers": {"sealbox": {"command": "sealbox", "args": ["mcp", "--tools", "loop.json"]}}}`)
	if got := u.try("sealbox", "mcp", "--tools", "loop.json"); got.code == 0 || !strings.Contains(got.stderr, "lists sealbox itself") {
		t.Errorf("with a file that lists the command itself: %+v", got)
	}
	u.env = append(u.env, "WORD=sesame")

	for _, where := range [][]string{nil, {"--server", server(t).URL, "--key", "server.pem"}} {
		transport := &mcp.CommandTransport{Command: u.command("sealbox", append([]string{"mcp", "--tools", "tools.json"}, where...)...)}
		session := testkit.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))
		if text := testkit.Must(session.ListTools(t.Context(), nil)).Tools[0].Description; !strings.Contains(text, "\nmy_math_add_up(z: int, a: int = ...)  # Adds.\n") {
			t.Errorf("the model is told %s", text)
		}
		for arguments, want := range map[string]string{
			`{"code": "print(my_math_add_up(1, a=2), list(inner_list_sandboxes())[:0])"}`:    "{'z': 3} []",
			`{"code": "try: my_math_add_up(-1)\nexcept ToolError as e: print('caught', e)"}`: "caught too low",
			`{"code": "print('offered', 'my_math_add_up' in globals())", "fresh": true}`:     "offered False",
			`{"code": "echo bash runs", "language": "bash"}`:                                 "bash runs",
		} {
			result := testkit.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "execute_code", Arguments: json.RawMessage(arguments)}))
			if text := result.Content[0].(*mcp.TextContent).Text; result.IsError || !strings.Contains(text, want) {
				t.Errorf("%s %q gave %s", arguments, where, text)
			}
		}
		testkit.Check(t, session.Close())
	}
}
