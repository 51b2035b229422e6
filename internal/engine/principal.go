package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// A Principal is who asks, and what their token allows.
type Principal struct {
	store.Owner
	// Keeps is the most that their calls may keep, and what their sandboxes keep
	// unless they ask for less. If it is empty there is no such rule.
	Keeps client.State
	// Allow narrows the operator's rules for the way out, unless it is nil.
	Allow *[]string
}

// Scope returns the one that has the principal's owner alone.
func (p Principal) Scope() Scope { return Scope{Owner: p.Owner} }

// labelNone marks a sandbox that is only a name for a client to hold: its calls are one-shots.
const labelNone = "door.none"

// states are in order, from the one that keeps least.
var states = []client.State{client.StateNone, client.StateFiles, client.StateVariables, client.StateMemory}

func (p Principal) keepsLessThan(state client.State) bool {
	return p.Keeps != "" && slices.Index(states, p.Keeps) < slices.Index(states, state)
}

// StateIn says what the principal's calls keep in a sandbox. Their token's rule
// holds in one that another of the owner's tokens has made, too.
func (p Principal) StateIn(s sandbox.Info) (client.State, error) {
	switch {
	case p.Keeps == client.StateNone || p.Keeps != "" && s.Labels[labelNone] != "":
		return client.StateNone, nil
	case p.keepsLessThan(s.State):
		return "", problem.Invalid("this token keeps %s only, and the sandbox's state is %s: make another sandbox", p.Keeps, s.State)
	}
	return s.State, nil
}

// stateOfNew returns the state of the sandbox that the principal gets for the one asked for, which may be empty.
func (p Principal) stateOfNew(asked client.State, labels map[string]string) (client.State, error) {
	switch {
	case p.Keeps == client.StateNone && asked == "":
		labels[labelNone] = "true"
		return client.StateFiles, nil
	case p.Keeps == client.StateNone:
		return "", problem.Invalid("this token keeps nothing between calls: run the code without a sandbox")
	case asked == client.StateNone:
		return "", problem.Invalid("a sandbox's state is files, variables or memory: for none, run a one-shot execution")
	case asked != "" && !slices.Contains(states, asked):
		return "", problem.Invalid("the state %.40q is not known: use files, variables or memory", asked)
	case p.keepsLessThan(asked):
		return "", problem.Invalid("this token keeps %s only: ask for the state %[1]s", p.Keeps)
	}
	return cmp.Or(asked, p.Keeps, client.StateFiles), nil
}

// open returns a principal's sandbox, and what their calls keep in it. Call its Done afterwards.
func (e *Engine) open(ctx context.Context, who Principal, id string) (*sandbox.Sandbox, client.State, error) {
	s, err := e.sandboxes.Open(ctx, who.Owner, id)
	if err != nil {
		return nil, "", err
	}
	if who.Keeps == "" {
		return s, s.State, nil
	}
	var state client.State
	info, err := s.Info()
	if err == nil {
		state, err = who.StateIn(info)
	}
	if err != nil {
		s.Done()
		return nil, "", err
	}
	return s, state, nil
}

// subject returns the principal's for a query, or nil to stand for all.
func (p Principal) subject(all bool) *string {
	if all {
		return nil
	}
	return &p.Subject
}

const maxName = 256 // bytes of a nonce, a key, a tenant or a subject

func checkName(what, name string) error {
	switch {
	case len(name) > maxName:
		return problem.Invalid("%s is longer than %d bytes", what, maxName)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return problem.Invalid("%s must be UTF-8 text with no NUL", what)
	}
	return nil
}

func (p Principal) check() error {
	if p.Tenant == "" {
		return problem.Invalid("the owner has no tenant")
	}
	return cmp.Or(checkName("the tenant", p.Tenant), checkName("the subject", p.Subject))
}
