package service

import (
	"cmp"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/server"
)

// ownerCases has a case for each route of each door, by the route's name.
func ownerCases() map[string]ownerCase {
	all := map[string]ownerCase{}
	for _, door := range []map[string]ownerCase{
		nativeOwnerCases(),
		vertexOwnerCases(),
		e2bOwnerCases(),
		mcpAndFusionOwnerCases(),
	} {
		maps.Copy(all, door)
	}
	return all
}

// An ownerCase makes things for an owner, and returns a request about them.
type ownerCase func(t *testing.T, owner caller) probe

// A probe is one request, which is sent as strangers and then as the owner.
type probe struct {
	send func(caller) reply
	kind probeKind
	// secret, if set, is in the owner's reply and in no stranger's.
	secret string
	// status is what the owner gets, if that is not a success.
	status int
	// refusal is what a stranger gets for a named thing, where the protocol has other than 404.
	refusal int
}

type probeKind int

const (
	named     probeKind = iota // it names something of the owner's, so a stranger gets 404
	unnamed                    // it lists, makes, or answers in its body, so a stranger gets what the owner does, less the secret
	tokenless                  // it is the same for all, with no token too
)

func TestAnotherOwnerGets404OnEveryRoute(t *testing.T) {
	s := shared(t)
	ours, theirs := tenant(t, s), s.NewToken(t, "--tenant", "strangers", "--admin")
	pinned := tenant(t, s, "--subject", "bob")
	owner := ours.as("alice")
	strangers := map[string]caller{
		"another tenant":                  {s, theirs, ""},
		"another tenant's alice":          {s, theirs, "alice"},
		"another subject":                 ours.as("bob"),
		"a subject in another case":       ours.as("Alice"),
		"no subject":                      ours,
		"a token pinned to other subject": pinned,
	}

	cases := ownerCases()
	for _, route := range server.Doors(&api.Service{}) {
		prepare := cases[route.String()]
		delete(cases, route.String())
		t.Run(route.String(), func(t *testing.T) {
			if prepare == nil {
				t.Fatal("this route has no case in ownerCases")
			}
			p := prepare(t, owner)
			if got := p.send(caller{server: s}); (got.status == http.StatusUnauthorized) == (p.kind == tokenless) {
				t.Errorf("with no token: got %v", got)
			}
			for who, stranger := range strangers {
				got := p.send(stranger)
				if p.kind == named && got.status != cmp.Or(p.refusal, http.StatusNotFound) || p.kind != named && !p.expected(got) ||
					p.secret != "" && strings.Contains(got.body, p.secret) {
					t.Errorf("%s: got %v", who, got)
				}
			}
			// This shows that the request was a good one, and that the strangers harmed nothing.
			if got := p.send(owner); !p.expected(got) || !strings.Contains(got.body, p.secret) {
				t.Errorf("the owner: got %v", got)
			}
		})
	}
	for route := range cases {
		t.Errorf("there is a case for %s, and no such route", route)
	}
}

func (p probe) expected(got reply) bool {
	return got.status == p.status || p.status == 0 && got.status/100 == 2
}
