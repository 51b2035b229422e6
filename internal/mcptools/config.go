// Package mcptools turns the tools of other MCP servers into functions that the code of `sealbox mcp` can call.
package mcptools

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/internal/usertext"
)

// nestedVariable tells a server that this package has started it.
const nestedVariable = "SEALBOX_IS_TOOL_SERVER"

// An entry is one server, as MCP clients list them under "mcpServers".
type entry struct {
	Command string
	Args    []string
	Env     map[string]string
	Cwd     string

	Type    string
	URL     string
	Headers map[string]string

	Disabled bool
}

func readEntries(path string) (map[string]entry, error) {
	if os.Getenv(nestedVariable) != "" {
		return nil, errors.New(`the file lists sealbox itself, which would start without end: remove that entry, or give it "disabled": true`)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file struct{ MCPServers map[string]entry }
	if err := json.Unmarshal(usertext.Decode(content), &file); err != nil {
		return nil, err
	}
	if len(file.MCPServers) == 0 {
		return nil, errors.New(`it has no "mcpServers"`)
	}
	return file.MCPServers, nil
}

var reference = regexp.MustCompile(`\$\{(\w+)\}`)

func (e entry) transport() (transport sdk.Transport, err error) {
	expand := func(text string) string {
		return reference.ReplaceAllStringFunc(text, func(found string) string {
			value, isSet := os.LookupEnv(found[2 : len(found)-1])
			if !isSet {
				err = fmt.Errorf("%s is not set", found)
			}
			return value
		})
	}
	switch {
	case (e.Command == "") == (e.URL == ""):
		return nil, errors.New(`it needs either a "command" or a "url"`)
	case e.Command != "":
		transport = &sdk.CommandTransport{Command: e.command(expand)}
	case e.Type == "sse":
		transport = &sdk.SSEClientTransport{Endpoint: expand(e.URL), HTTPClient: e.httpClient(expand)}
	default:
		transport = &sdk.StreamableClientTransport{Endpoint: expand(e.URL), HTTPClient: e.httpClient(expand), DisableStandaloneSSE: true}
	}
	return transport, err
}

func (e entry) command(expand func(string) string) *exec.Cmd {
	cmd := exec.Command(expand(e.Command))
	for _, arg := range e.Args {
		cmd.Args = append(cmd.Args, expand(arg))
	}
	// Our own settings hold a token.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "SEALBOX_") })
	for name, value := range e.Env {
		cmd.Env = append(cmd.Env, name+"="+expand(value))
	}
	cmd.Env, cmd.Dir, cmd.Stderr = append(cmd.Env, nestedVariable+"=1"), expand(e.Cwd), os.Stderr
	return cmd
}

func (e entry) httpClient(expand func(string) string) *http.Client {
	with := withHeaders{headers: http.Header{}}
	with.origin, _ = url.Parse(expand(e.URL)) // else no request is made
	for name, value := range e.Headers {
		with.headers.Set(name, expand(value))
	}
	return &http.Client{Transport: with}
}

// withHeaders sets headers for one origin, so that no redirect takes a credential elsewhere.
type withHeaders struct {
	origin  *url.URL
	headers http.Header
}

func (w withHeaders) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme == w.origin.Scheme && r.URL.Host == w.origin.Host {
		r = r.Clone(r.Context())
		for name, values := range w.headers {
			r.Header[name] = values
		}
	}
	return http.DefaultTransport.RoundTrip(r)
}
