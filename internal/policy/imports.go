package policy

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// maxNameLength keeps the work linear: every prefix of a name is listed too.
const maxNameLength = 200

// Imports lists, sorted, the modules that Python code names in import
// statements, or in a plain string passed to __import__ or import_module.
// "from a.b import c" gives a, a.b and a.b.c. It reads tokens, not a syntax
// tree, so it takes any version of Python, notebook cells and broken code.
func Imports(code string) []string {
	s := &importScanner{lexer: lexer{rest: strings.TrimPrefix(code, "\uFEFF")}, found: map[string]bool{}}
	for s.advance(); s.kind != endOfCode; {
		switch {
		case s.takeName("import"):
			s.names("")
		case s.takeName("from"):
			s.from()
		case s.takeName("__import__"), s.takeName("import_module"):
			if s.takeMark("(") && s.kind == stringToken {
				s.add(s.text)
			}
		default:
			s.advance()
		}
	}
	return append([]string{}, slices.Sorted(maps.Keys(s.found))...)
}

type importScanner struct {
	lexer
	found map[string]bool
}

// from also meets "yield from" and "raise ... from", where no import follows.
func (s *importScanner) from() {
	relative := false
	for s.takeMark(".") {
		relative = true
	}
	module := s.dotted()
	if !s.takeName("import") || relative {
		return
	}
	s.add(module)
	s.names(module + ".")
}

func (s *importScanner) names(prefix string) {
	bracketed := s.takeMark("(")
	skipLines := func() {
		for bracketed && s.kind == markToken && s.text == "\n" {
			s.advance()
		}
	}
	for {
		skipLines()
		if name := s.dotted(); name != "" && len(prefix) <= maxNameLength {
			s.add(prefix + name)
		}
		skipLines()
		if s.takeName("as") {
			skipLines()
			s.dotted()
			skipLines()
		}
		if !s.takeMark(",") {
			return
		}
	}
}

func (s *importScanner) dotted() string {
	var parts []string
	for s.kind == nameToken && s.text != "import" && s.text != "__import__" && (s.text != "import_module" || !s.beforeCall()) {
		parts = append(parts, norm.NFKC.String(s.text)) // as Python reads identifiers
		s.advance()
		if !s.takeMark(".") {
			break
		}
	}
	return strings.Join(parts, ".")
}

func (s *importScanner) beforeCall() bool { return strings.HasPrefix(s.rest, "(") }

func (s *importScanner) add(module string) {
	for end := 1; end <= min(len(module), maxNameLength); end++ {
		if end == len(module) || module[end] == '.' {
			s.found[module[:end]] = true
		}
	}
}

func (s *importScanner) takeName(text string) bool { return s.take(nameToken, text) }
func (s *importScanner) takeMark(text string) bool { return s.take(markToken, text) }

func (s *importScanner) take(kind tokenKind, text string) bool {
	if s.kind != kind || s.text != text {
		return false
	}
	s.advance()
	return true
}

type tokenKind int

const (
	endOfCode tokenKind = iota
	nameToken
	stringToken // text is what stands between the quotes
	markToken   // any other byte; every line ending is "\n"
)

type lexer struct {
	rest string
	kind tokenKind
	text string
}

func (l *lexer) advance() {
	l.skipSpace()
	if l.rest == "" {
		l.kind, l.text = endOfCode, ""
		return
	}
	length := 0
	for length < len(l.rest) && isNameByte(l.rest[length]) {
		length++
	}
	switch first := l.rest[0]; {
	case length > 0:
		l.kind, l.text, l.rest = nameToken, l.rest[:length], l.rest[length:]
	case first == '"' || first == '\'':
		l.readString()
	case first == '\r':
		l.kind, l.text, l.rest = markToken, "\n", l.rest[1:]
	default:
		l.kind, l.text, l.rest = markToken, l.rest[:1], l.rest[1:]
	}
}

func (l *lexer) skipSpace() {
	for l.rest != "" {
		switch {
		case l.rest[0] == ' ' || l.rest[0] == '\t' || l.rest[0] == '\f':
			l.rest = l.rest[1:]
		case strings.HasPrefix(l.rest, "\\\r\n"):
			l.rest = l.rest[3:]
		case strings.HasPrefix(l.rest, "\\\n"), strings.HasPrefix(l.rest, "\\\r"):
			l.rest = l.rest[2:]
		case l.rest[0] == '#':
			end := strings.IndexAny(l.rest, "\r\n")
			if end < 0 {
				end = len(l.rest)
			}
			l.rest = l.rest[end:]
		default:
			return
		}
	}
}

func (l *lexer) readString() {
	quote := l.rest[:1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(l.rest, triple) {
		quote = triple
	}
	body := l.rest[len(quote):]
	l.kind, l.text, l.rest = stringToken, body, ""
	for i := 0; i < len(body); i++ {
		switch {
		case strings.HasPrefix(body[i:], "\\\r\n"):
			i += 2
		case body[i] == '\\':
			i++
		case strings.HasPrefix(body[i:], quote):
			l.text, l.rest = body[:i], body[i+len(quote):]
			return
		case len(quote) == 1 && (body[i] == '\n' || body[i] == '\r'):
			// Unclosed, as in the shell line "!echo it's": go on with the next line.
			l.text, l.rest = body[:i], body[i:]
			return
		}
	}
}

func isNameByte(b byte) bool {
	return b == '_' || b >= 0x80 || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
}
