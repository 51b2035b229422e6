package e2b

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// allTraffic is how E2B's clients say everything.
const allTraffic = "0.0.0.0/0"

// wayOut is the part of a sandbox's network that leads out of it.
type wayOut struct {
	AllowOut []string `json:"allowOut"`
	// All that is not allowed is denied anyway, and E2B lets an allowance beat a denial.
	DenyOut []string `json:"denyOut"`
	Rules   map[string][]struct {
		Transform struct{ Headers map[string]string }
	} `json:"rules,omitempty"`
}

func wayOutOf(s sandbox.Info) *wayOut {
	if len(s.Network.Allow) == 0 {
		return nil
	}
	return &wayOut{AllowOut: s.Network.Allow, DenyOut: []string{allTraffic}}
}

// takeWayOut removes those settings from a request's network.
func (c *createRequest) takeWayOut() (out wayOut, err error) {
	encoded, _ := json.Marshal(c.Network) // it came from JSON
	if json.Unmarshal(encoded, &out) != nil {
		return out, door.Invalidf("network.allowOut and denyOut must be lists of text, and network.rules {HOST: [{transform: {headers: {NAME: VALUE}}}]}")
	}
	for _, key := range []string{"allowOut", "denyOut", "rules"} {
		delete(c.Network, key)
	}
	if c.Internet != nil && !*c.Internet {
		out.DenyOut = append(out.DenyOut, allTraffic)
	}
	return out, nil
}

// apply asks for the way out. allowed is the most that the caller may have.
func (w wayOut) apply(wanted *engine.NewSandbox, allowed egress.Rules) error {
	network := &wanted.Request.Network
	if w.AllowOut != nil || len(w.DenyOut) > 0 {
		network.Allow = []string{} // in the place of a snapshot's
	}
	for _, entry := range w.AllowOut {
		address, _, _ := strings.Cut(entry, "/")
		switch _, err := netip.ParseAddr(address); {
		case entry == allTraffic:
			network.Allow = append(network.Allow, allowed.Strings()...)
		case err == nil:
			return door.Invalidf("an address in network.allowOut is not supported by sealbox: name the host, and not %.80q", entry)
		default:
			network.Allow = append(network.Allow, entry)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(w.Rules)) {
		for _, rule := range w.Rules[host] {
			for _, name := range slices.Sorted(maps.Keys(rule.Transform.Headers)) {
				value := rule.Transform.Headers[name]
				if strings.Contains(value, "${e2b.") {
					return door.Invalidf("a placeholder in network.rules is not supported by sealbox")
				}
				wanted.Headers = append(wanted.Headers, egress.Secret{Host: host, Header: name, Value: value})
			}
		}
	}
	return nil
}
