// Package tools lets a call's code use functions that live in its caller's
// process. docs/tools.md has the rules, and guest/tools.go the guest's side.
package tools

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/receipt/strictjson"
)

// Bounds on what a request offers.
const (
	maxTools      = 512
	maxOfferBytes = 2 << 20
)

var identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)

var (
	pythonWords = strings.Fields(`False None True and as assert async await break class continue def del elif else except
		finally for from global if import in is lambda nonlocal not or pass raise return try while with yield`)
	javaScriptWords = strings.Fields(`Infinity NaN arguments await break case catch class const continue debugger default delete do
		else enum export exports extends false finally for function globalThis if implements import in instanceof interface let
		module new null package private protected public require return static super switch this throw true try typeof undefined
		var void while with yield`)
)

// IsReserved reports whether code in a language could not call a tool of this name.
func IsReserved(language, name string) bool {
	words := javaScriptWords
	if language == client.Python {
		words = pythonWords
	}
	return slices.Contains(words, name) || name == "ToolError" || name == "_" || strings.HasPrefix(name, "__")
}

// Check refuses tools that cannot be offered to code in a language.
func Check(offered []client.Tool, language string) error {
	if language == client.Bash {
		return problem.Invalid("bash cannot call tools: use python, javascript or typescript")
	}
	if len(offered) > maxTools {
		return problem.TooLarge(nil, "the call has %d tools, above the limit of %d", len(offered), maxTools)
	}
	size, names := 0, map[string]bool{}
	for _, tool := range offered {
		size += len(tool.Description) + len(tool.Parameters)
		switch {
		case size > maxOfferBytes:
			return problem.TooLarge(nil, "the tools' descriptions and parameters are above the limit of %d bytes", maxOfferBytes)
		case !identifier.MatchString(tool.Name):
			return problem.Invalid("the tool %.80q needs a name of at most 64 ASCII letters, digits and underscores, with no digit first", tool.Name)
		case IsReserved(language, tool.Name):
			return problem.Invalid("a tool cannot be named %q, which is reserved in %s", tool.Name, language)
		case names[tool.Name]:
			return problem.Invalid("two tools are named %q", tool.Name)
		case len(tool.Parameters) > 0 && !describesObject(tool.Parameters):
			return problem.Invalid(`the parameters of the tool %q must be the JSON Schema of an object, as in `+
				`{"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}`, tool.Name)
		}
		names[tool.Name] = true
	}
	return nil
}

// describesObject checks the parts of a schema that a signature is made from. Null is no schema.
func describesObject(schema json.RawMessage) bool {
	var parts struct {
		Type       *string
		Properties map[string]json.RawMessage
		Required   []string
	}
	_, err := strictjson.Unmarshal(schema, &parts)
	return err == nil && (parts.Type == nil || *parts.Type == "object")
}
