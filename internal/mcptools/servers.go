package mcptools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/tools"
)

// startWithin allows for a server that npx or uvx must first fetch.
const startWithin = 2 * time.Minute

// Servers are those that a file lists, connected.
type Servers struct {
	Functions client.Functions
	sessions  []*sdk.ClientSession
}

// Connect starts or reaches the servers in a file, and lists their tools. The connections end with ctx, or at Close.
func Connect(ctx context.Context, path, version string) (*Servers, error) {
	entries, err := readEntries(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	maps.DeleteFunc(entries, func(_ string, e entry) bool { return e.Disabled })
	names := slices.Sorted(maps.Keys(entries))
	s := &Servers{sessions: make([]*sdk.ClientSession, len(names))}
	functions, failures := make([]client.Functions, len(names)), make([]error, len(names))
	var connecting sync.WaitGroup
	for i, name := range names {
		connecting.Go(func() {
			var err error
			if s.sessions[i], functions[i], err = connect(ctx, name, entries[name], version); err != nil {
				failures[i] = fmt.Errorf("the MCP server %q: %w", name, err)
			}
		})
	}
	connecting.Wait()
	s.Functions = slices.Concat(functions...)
	if err := cmp.Or(errors.Join(failures...), tools.Check(s.Functions.Tools(), client.Python)); err != nil {
		s.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// Close ends the connections, and the servers that were started.
func (s *Servers) Close() {
	for _, session := range s.sessions {
		if session != nil {
			_ = session.Close() // it is killed if it does not leave
		}
	}
}

func connect(ctx context.Context, server string, e entry, version string) (*sdk.ClientSession, client.Functions, error) {
	transport, err := e.transport()
	if err != nil {
		return nil, nil, err
	}
	// Some transports last only as long as this context, so it is ended only for a slow start.
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(startWithin, cancel).Stop()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "sealbox", Version: version}, nil).Connect(ctx, transport, nil)
	if err != nil {
		return nil, nil, err
	}
	var functions client.Functions
	for tool, err := range session.Tools(ctx, nil) {
		if err != nil {
			return session, nil, err
		}
		functions = append(functions, client.Function{
			Tool: client.Tool{Name: functionName(server, tool.Name), Description: tool.Description, Parameters: parameters(tool.InputSchema)},
			Call: func(ctx context.Context, arguments json.RawMessage) (any, error) {
				result, err := session.CallTool(ctx, &sdk.CallToolParams{Name: tool.Name, Arguments: arguments})
				if err != nil {
					return nil, callError(server, err)
				}
				return valueOf(result)
			},
		})
	}
	return session, functions, nil
}

// callError leaves out the text of a failed connection, which may have a URL with a credential.
func callError(server string, err error) error {
	if _, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("the MCP server %q cannot be reached", server)
	}
	return err
}

var notInNames = regexp.MustCompile(`^[^A-Za-z]+|\W+`)

// functionName has the server's name first, so that no tool hides a built-in or another server's.
func functionName(server, tool string) string {
	return strings.TrimLeft(notInNames.ReplaceAllString(server+"_"+tool, "_"), "_")
}

// parameters puts the required properties first, as the order in which the server wrote them is lost.
func parameters(schema any) json.RawMessage {
	fields, _ := schema.(map[string]any)
	properties, _ := fields["properties"].(map[string]any)
	if properties == nil {
		return nil
	}
	required, _ := fields["required"].([]any)
	place := func(name string) int { return slices.Index(append(slices.Clip(required), name), any(name)) }
	var members []string
	for _, name := range slices.SortedFunc(maps.Keys(properties), func(a, b string) int { return cmp.Or(place(a)-place(b), cmp.Compare(a, b)) }) {
		member, _ := json.Marshal(map[string]any{name: properties[name]}) // it came from JSON
		members = append(members, string(member[1:len(member)-1]))
	}
	fields = maps.Clone(fields)
	fields["properties"] = json.RawMessage("{" + strings.Join(members, ",") + "}")
	encoded, _ := json.Marshal(fields)
	return encoded
}

// valueOf returns a result's structured content, or else its text, or else its parts as MCP has them.
func valueOf(result *sdk.CallToolResult) (any, error) {
	var texts []string
	for _, part := range result.Content {
		if text, ok := part.(*sdk.TextContent); ok {
			texts = append(texts, text.Text)
		}
	}
	switch text := strings.Join(texts, "\n"); {
	case result.IsError:
		return nil, errors.New(cmp.Or(text, "the tool failed"))
	case result.StructuredContent != nil:
		return result.StructuredContent, nil
	case len(texts) == len(result.Content):
		return text, nil
	}
	return result.Content, nil
}
