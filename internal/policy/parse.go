package policy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/sealbox-dev/sealbox/internal/usertext"
	"github.com/sealbox-dev/sealbox/receipt"
)

const maxFileSize = 1 << 20

// Error is a fault in a policy file.
type Error struct {
	File    string
	Line    int // from 1; 0 if the fault is in no one line
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %s", e.File, e.Message)
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Load reads a policy file.
func Load(path string) (*Policy, error) {
	content, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, content)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	return content, nil
}

// Parse compiles a policy. The name is for errors, which are of type *Error.
func Parse(name string, content []byte) (*Policy, error) {
	if len(content) > maxFileSize {
		return nil, &Error{File: name, Message: "a policy may be at most 1 MiB"}
	}
	p := &parser{name: name, text: strings.ReplaceAll(string(usertext.Decode(content)), "\r\n", "\n")}
	policy := p.parse()
	if p.err != nil {
		return nil, p.err
	}
	policy.digest = receipt.Digest(content)
	return policy, nil
}

// A parser keeps its first error, and does nothing of consequence after it.
type parser struct {
	name string
	text string
	meta toml.MetaData
	err  error
}

type table map[string]toml.Primitive

func (p *parser) parse() *Policy {
	var top table
	var err error
	if p.meta, err = toml.Decode(p.text, &top); err != nil {
		var syntax toml.ParseError
		errors.As(err, &syntax)
		p.fail(p.lineAt(syntax.Position), "not valid TOML: %s", syntax.Message)
		return nil
	}
	p.allow(top, "version", "rules", "webhook")
	if value, ok := top["version"]; ok {
		var version int
		if p.meta.PrimitiveDecode(value, &version) != nil || version != 1 {
			p.fail(p.line(value), "this sealbox reads policies with version = 1")
		}
	}

	policy := &Policy{}
	if value, ok := top["rules"]; ok {
		policy.rules = p.rules(p.table(value, "write each rule under a heading of its own, such as [rules.no-network]"))
	}
	if value, ok := top["webhook"]; ok {
		policy.webhook = p.webhook(value)
	}
	// An editor that empties the file before writing it must not open the gate.
	if len(policy.rules) == 0 && policy.webhook == nil {
		p.fail(0, "the policy has no [rules.NAME] and no [webhook]")
	}
	return policy
}

func (p *parser) rules(named table) []rule {
	var rules []rule
	for _, key := range p.meta.Keys() {
		if len(key) < 2 || key[0] != "rules" {
			continue
		}
		if value, ok := named[key[1]]; ok && p.err == nil {
			delete(named, key[1])
			rules = append(rules, p.rule(key[1], value))
		}
	}
	return rules
}

func (p *parser) rule(name string, value toml.Primitive) rule {
	if name == "" || name == WebhookRule {
		p.fail(p.line(value), "a rule cannot be named %q", name)
	}
	fields := p.table(value, "write each rule under a heading of its own, such as [rules.no-network]")
	p.allow(fields, "deny", "message")
	expression := p.string(fields, "deny")
	if strings.TrimSpace(expression) == "" {
		p.fail(p.line(value), "the rule %q needs deny = 'EXPRESSION'", name)
		return rule{}
	}
	program, err := compile(expression)
	if err != nil {
		line := p.line(fields["deny"])
		if inner := (*expressionError)(nil); errors.As(err, &inner) {
			line = p.lineWithin(fields["deny"], inner.line)
		}
		p.fail(line, "rule %q: %v", name, err)
	}
	return rule{name: name, message: p.string(fields, "message"), deny: program}
}

func (p *parser) fail(line int, format string, args ...any) {
	if p.err == nil {
		message := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", `\n`)
		p.err = &Error{File: p.name, Line: line, Message: message}
	}
}

func (p *parser) table(value toml.Primitive, otherwise string) table {
	var raw any
	_ = p.meta.PrimitiveDecode(value, &raw) // anything decodes into any
	var fields table
	if _, ok := raw.(map[string]any); !ok || p.meta.PrimitiveDecode(value, &fields) != nil {
		p.fail(p.line(value), "%s", otherwise)
	}
	return fields
}

// allow refuses other keys, as a misspelt one would silently drop a rule.
func (p *parser) allow(fields table, known ...string) {
	unknown, first := "", -1
	for key, value := range fields {
		if slices.Contains(known, key) {
			continue
		}
		if line := p.line(value); first < 0 || line < first {
			unknown, first = key, line
		}
	}
	if first >= 0 {
		p.fail(first, "unknown key %q (expected %s)", unknown, strings.Join(known, ", "))
	}
}

func (p *parser) string(fields table, key string) string {
	var text string
	if value, ok := fields[key]; ok && p.meta.PrimitiveDecode(value, &text) != nil {
		p.fail(p.line(value), "%s must be a string in quotes", key)
	}
	return text
}

// locator fails to decode, because the TOML package tells a value's position
// only in an error.
type locator struct{}

func (*locator) UnmarshalTOML(any) error { return errors.New("located") }

func (p *parser) position(value toml.Primitive) toml.Position {
	var located toml.ParseError
	errors.As(p.meta.PrimitiveDecode(value, &locator{}), &located)
	return located.Position
}

func (p *parser) line(value toml.Primitive) int {
	at := p.position(value)
	if at.Line == 0 {
		// A table that only its children's headings imply, as [a.b] does a.
		var children table
		first := 0
		_ = p.meta.PrimitiveDecode(value, &children) // leaves none if it is no table
		for _, child := range children {
			if line := p.line(child); first == 0 || line < first {
				first = line
			}
		}
		return first
	}
	return p.lineAt(at)
}

// lineAt is where something starts; a Position's own line is where it ends.
func (p *parser) lineAt(at toml.Position) int {
	return 1 + strings.Count(p.text[:min(max(at.Start, 0), len(p.text))], "\n")
}

// lineWithin is the file's line for a line of a string value.
func (p *parser) lineWithin(value toml.Primitive, line int) int {
	at := p.position(value)
	start := min(max(at.Start, 0), len(p.text))
	source := p.text[start:min(start+at.Len, len(p.text))]
	if strings.HasPrefix(source, "\n") {
		line++ // TOML drops a newline that follows the opening quotes
	}
	return p.line(value) + min(line-1, strings.Count(source, "\n"))
}
