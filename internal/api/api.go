// Package api is what the service's doors share: the route table, the rules
// for tokens and subjects, bounded reading of bodies, and problems.
//
// A door translates one protocol onto the engine and has no rules of its own.
package api

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// A Route is one line of a door's table. The server registers nothing else, so
// a test that walks the tables has seen every way in.
type Route struct {
	Method string // empty for any
	// Pattern is a path as http.ServeMux takes it. Logs, metrics and traces
	// name a request by it and never by its URL, which may hold a token.
	Pattern string
	// Handler authenticates the request itself, as each protocol has its own
	// place for a credential and its own form of refusal.
	Handler http.HandlerFunc
}

// String returns the route as http.ServeMux takes it.
func (r Route) String() string { return strings.TrimSpace(r.Method + " " + r.Pattern) }

// A Visit gathers what the server's log says of a request.
type Visit struct {
	Route   string
	Caller  Caller
	Problem *client.Problem // the first that it met
	Cause   error
	// Execution is its last call, which may end on another goroutine, and after the request.
	Execution atomic.Pointer[engine.Observation]
}

type visitKey struct{}

// WithVisit returns a context whose request is described in visit.
func WithVisit(ctx context.Context, visit *Visit) context.Context {
	return context.WithValue(ctx, visitKey{}, visit)
}

// VisitOf returns the description of ctx's request.
func VisitOf(ctx context.Context) *Visit {
	if visit, ok := ctx.Value(visitKey{}).(*Visit); ok {
		return visit
	}
	return &Visit{}
}

// TokenPrefix starts every token.
const TokenPrefix = store.TokenPrefix

// Redact hides whatever looks like a token in text.
func Redact(text string) string {
	const shortest = 16 // hex digits; fewer are a word that happens to start alike
	if !strings.Contains(text, TokenPrefix) {
		return text
	}
	parts := strings.Split(text, TokenPrefix)
	for i := 1; i < len(parts); i++ {
		if rest := strings.TrimLeft(parts[i], "0123456789abcdef"); len(parts[i])-len(rest) >= shortest {
			parts[i] = "[redacted]" + rest
		}
	}
	return strings.Join(parts, TokenPrefix)
}
