package cli_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

const (
	believed = "given err"
	caught   = "VerificationError"
)

// A lie is what a proxy changes, and what should come of two commands: one by argv, and a line with stdin.
type lie struct {
	start          map[string]any // fields of the request
	route          string         // the end of the path whose replies are changed; any if empty
	pattern, with  string
	input          func(w http.ResponseWriter, r *http.Request, server http.Handler)
	breaks, silent bool // the output's connection, after each byte or before any
	want           []string
}

var lies = map[string]lie{
	"none":        {want: []string{believed, believed}},
	"stdout":      {route: "output", pattern: "given", with: "taken"},
	"cut stdout":  {route: "output", pattern: "given", with: "giv"},
	"stderr":      {route: "output", pattern: "err", with: ""},
	"exit code":   {pattern: `"exit_code":0`, with: `"exit_code":1`},
	"status":      {pattern: `"exited"`, with: `"timeout"`},
	"more":        {pattern: `"exit_code":0`, with: `"exit_code":0,"reason":"x"`},
	"no receipt":  {pattern: `"receipt"`, with: `"other"`},
	"signature":   {pattern: `("sig":"[^"]{20})[^"]{8}`, with: "${1}AAAAAAAA"},
	"command":     {start: map[string]any{"argv": nil, "command": "cat >/dev/null; printf given; printf err >&2"}},
	"argv":        {start: map[string]any{"command": nil, "argv": []string{"sh", "-c", "cat >/dev/null; printf given; printf err >&2"}}},
	"nonce":       {start: map[string]any{"nonce": "old"}},
	"cwd":         {start: map[string]any{"cwd": "/tmp"}},
	"env":         {start: map[string]any{"env": map[string]string{"A": "b"}}},
	"timeout":     {start: map[string]any{"timeout_seconds": 21}},
	"shut stdin":  {start: map[string]any{"close_stdin": true}, want: []string{believed, caught}},
	"breaks":      {breaks: true, want: []string{believed, believed}},
	"only breaks": {breaks: true, silent: true, want: []string{"TransportError", "TransportError"}},
	"stdin": {want: []string{believed, caught}, input: func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r.Body = io.NopCloser(bytes.NewReader(bytes.ToUpper(testkit.Must(io.ReadAll(r.Body)))))
		server.ServeHTTP(w, r)
	}},
}

func (l lie) serve(w http.ResponseWriter, r *http.Request, server http.Handler) {
	route := path.Base(r.URL.Path)
	switch {
	case route == "processes" && l.start != nil:
		var body map[string]any
		_ = json.NewDecoder(r.Body).Decode(&body)
		maps.Copy(body, l.start)
		maps.DeleteFunc(body, func(_ string, value any) bool { return value == nil })
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(testkit.Must(json.Marshal(body)))), -1
	case route == "input" && l.input != nil:
		l.input(w, r, server)
		return
	}
	got := httptest.NewRecorder()
	server.ServeHTTP(got, r)
	body := got.Body.Bytes()
	if l.pattern != "" && (l.route == "" || l.route == route) {
		body = regexp.MustCompile(l.pattern).ReplaceAll(body, []byte(l.with))
	}
	maps.Copy(w.Header(), got.Header())
	w.Header().Del("Content-Length")
	w.WriteHeader(got.Code)
	if l.breaks && route == "output" && len(body) > 0 {
		if !l.silent {
			_, _ = w.Write(body[:1])
		}
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = w.Write(body)
}

// An execer runs the two commands through each URL, and returns a line for each.
type execer struct {
	token string
	run   func(sandbox string, urls []string) []string
}

func scriptedExec(u *user, program string, args ...string) execer {
	token := u.env[slices.IndexFunc(u.env, func(pair string) bool { return strings.HasPrefix(pair, "SEALBOX_TOKEN=") })]
	return execer{strings.TrimPrefix(token, "SEALBOX_TOKEN="), func(sandbox string, urls []string) []string {
		return strings.Split(u.run(program, slices.Concat(args, []string{sandbox}, urls)...), "\n")
	}}
}

func testLies(t *testing.T, e execer) {
	s := server(t)
	sandbox := memorySandbox(t, clientOf(s, e.token))
	honest := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(s.URL)))
	names := slices.Sorted(maps.Keys(lies))
	var urls []string
	for _, name := range names {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { lies[name].serve(w, r, honest) }))
		defer proxy.Close()
		urls = append(urls, proxy.URL)
	}
	lines := e.run(sandbox, urls)
	for i, name := range names {
		want := lies[name].want
		if want == nil {
			want = []string{caught, caught}
		}
		if got := lines[2*i : 2*i+2]; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestGoClientCatchesLiesAboutCommands(t *testing.T) {
	t.Parallel()
	_, token := newClient(t)
	keys := testkit.Must(receipt.ParseKeys(server(t).PublicKey))
	testLies(t, execer{token, func(sandbox string, urls []string) (lines []string) {
		for _, address := range urls {
			c := testkit.Must(client.New(address, client.Options{Token: token, Keys: keys}))
			for i, req := range []client.ProcessRequest{{Argv: []string{"sh", "-c", "printf given; printf err >&2"}}, {Command: "cat; printf err >&2"}} {
				req.TimeoutSeconds = 20
				switch result, err := c.Exec(t.Context(), sandbox, req, client.ExecOptions{Stdin: []io.Reader{nil, strings.NewReader("given")}[i]}); {
				case err == nil:
					lines = append(lines, string(result.Stdout)+" "+string(result.Stderr))
				case errors.Is(err, client.ErrUnverified):
					lines = append(lines, caught)
				case errors.Is(err, io.ErrUnexpectedEOF):
					lines = append(lines, "TransportError")
				default:
					lines = append(lines, err.Error())
				}
			}
		}
		return lines
	}})
}
