package egress

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/receipt"
)

// MaxRules is the most in a Grant. Each takes up to three of channel.MaxListeners.
const MaxRules = 64

// A Grant is the way out that a sandbox was made with. It is stored by its JSON names.
type Grant struct {
	Allow   []string `json:"allow,omitempty"`
	Secrets []string `json:"secrets,omitempty"` // the names of the tenant's
	Headers []Secret `json:"headers,omitempty"` // secrets of this sandbox alone
}

// Rules returns those of Allow. A list that does not parse allows nothing.
func (g Grant) Rules() Rules {
	rules, _ := ParseRules(g.Allow)
	return rules
}

// SecretNames is what the policy and a receipt are told. A header, which has no name of its own, is HEADER@HOST.
func (g Grant) SecretNames() []string {
	names := slices.Clip(g.Secrets)
	for _, header := range g.Headers {
		names = append(names, header.Header+"@"+header.Host)
	}
	return names
}

// Within returns the part of the grant that some rules allow.
func (g Grant) Within(bound Rules) Grant {
	both := g.Rules().Within(bound)
	if g.Allow = both[:min(len(both), MaxRules)].Strings(); len(both) == 0 {
		return Grant{}
	}
	return g
}

func (g Grant) hasSecrets() bool { return len(g.Secrets)+len(g.Headers) > 0 }

// Variables returns those that a guest with this grant needs in its environment.
func (c *Config) Variables(grant Grant) map[string]string {
	variables := map[string]string{}
	if grant.hasSecrets() {
		for _, name := range []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"} {
			variables[name] = channel.TrustedFile
		}
	}
	for _, rule := range grant.Allow {
		maps.Copy(variables, c.Services[rule].Variables)
	}
	return variables
}

// A Gateway is the way out of one sandbox in a box: a box.Network. It starts shut.
// It is safe for concurrent use, and its lock is held for no wait. A nil one has no way out.
type Gateway struct {
	config    *Config
	tenant    string
	grant     Grant
	authority *Authority // nil without secrets
	hosts     []string   // the grant's, each once; see addressOf
	listeners []netip.AddrPort

	mu        sync.Mutex
	open      bool
	permitted Rules
	left      int64 // bytes
	links     map[*link]struct{}
	contacts  contacts
}

// Open returns the gateway for a grant, or nil if that allows nothing.
func (c *Config) Open(tenant string, grant Grant) (g *Gateway, err error) {
	rules := grant.Rules()
	if len(rules) == 0 {
		return nil, nil
	}
	g = &Gateway{config: c, tenant: tenant, grant: grant, links: map[*link]struct{}{}}
	for _, rule := range rules {
		if !slices.Contains(g.hosts, rule.Host) {
			g.hosts = append(g.hosts, rule.Host)
		}
		// Each host has the web's ports, so that a try at those is recorded even if it is refused.
		for _, port := range slices.Concat(webPorts, rule.ports()) {
			if at := netip.AddrPortFrom(addressOf(slices.Index(g.hosts, rule.Host)), port); !slices.Contains(g.listeners, at) {
				g.listeners = append(g.listeners, at)
			}
		}
	}
	if grant.hasSecrets() && c.Authority != nil {
		g.authority, err = c.Authority()
	}
	return g, err
}

// addressOf gives each of a grant's hosts an address. All below a wildcard share one.
func addressOf(host int) netip.Addr { return netip.AddrFrom4([4]byte{127, 77, 0, byte(host + 1)}) }

func (g *Gateway) hostAt(address netip.Addr) string { return g.hosts[address.As4()[3]-1] }

// Listeners are the addresses on the guest's loopback that lead out.
func (g *Gateway) Listeners() []netip.AddrPort { return g.listeners }

// Authority is the certificate that its guests are to trust, or empty.
func (g *Gateway) Authority() string {
	if g.authority == nil {
		return ""
	}
	return g.authority.PEM
}

// Permit opens the gateway as far as some rules allow, with a new allowance of bytes. One
// that is open can only narrow, as what a narrower token has started may still run.
func (g *Gateway) Permit(bound Rules) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.open {
		g.open, g.permitted = true, g.grant.Rules()
	}
	g.left = g.config.MaxTransfer
	g.narrow(bound)
}

// Narrow ends at once all that some rules do not allow.
func (g *Gateway) Narrow(bound Rules) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.narrow(bound)
}

func (g *Gateway) narrow(bound Rules) {
	g.permitted = g.permitted.Within(bound)
	for l := range g.links {
		if l.admitted && !g.permitted.Covers(l.rule) {
			l.end()
		}
	}
}

// Permitted returns the rules in force.
func (g *Gateway) Permitted() Rules {
	if g == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.permitted
}

// HangUp ends all connections. No more of their bytes pass once it has returned.
func (g *Gateway) HangUp() {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for l := range g.links {
		l.end()
	}
}

// Shut is HangUp, and nothing is allowed until the next Permit.
func (g *Gateway) Shut() {
	if g == nil {
		return
	}
	g.mu.Lock()
	g.open, g.permitted = false, nil
	g.mu.Unlock()
	g.HangUp()
}

// Take returns what was reached or refused since the last Take.
func (g *Gateway) Take() []receipt.Contact {
	if g == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	taken := g.contacts
	g.contacts = nil
	return taken
}

// note records a contact. The caller has the lock.
func (g *Gateway) note(to Target, allowed bool, reason string) *receipt.Contact {
	return g.contacts.entry(receipt.Contact{Host: to.Host, Port: int(to.Port), Allowed: allowed, Reason: reason}, g.hosts)
}

func (g *Gateway) refuse(to Target, reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.note(to, false, reason)
}

// secretsFor returns those that belong on requests to a target, as they are stored now.
func (g *Gateway) secretsFor(ctx context.Context, to Target) ([]Secret, error) {
	secrets := slices.Clone(g.grant.Headers)
	for _, name := range g.grant.Secrets {
		secret, found, err := g.config.Secret(ctx, g.tenant, name)
		if err != nil {
			return nil, err
		}
		if found {
			secrets = append(secrets, secret)
		}
	}
	return slices.DeleteFunc(secrets, func(s Secret) bool { return !s.isFor(to) }), nil
}
