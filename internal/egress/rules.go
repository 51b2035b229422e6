package egress

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The rules that name a service of ours.
const (
	PyPI = "@pypi"
	NPM  = "@npm"
)

// webPorts are those of a rule that names none. They carry only HTTP and TLS.
var webPorts = []uint16{80, 443}

// A Rule allows a host, the hosts below one, or a service.
type Rule struct {
	Host string // in lower case: NAME, *.NAME or @SERVICE
	Port uint16 // 0 for the web's
}

// ParseRule reads HOST, *.HOST, HOST:PORT, @pypi or @npm.
func ParseRule(text string) (Rule, error) {
	rule, err := parseRule(text)
	if err != nil {
		return Rule{}, fmt.Errorf("%.80q is not a rule: %w", text, err)
	}
	return rule, nil
}

func parseRule(text string) (Rule, error) {
	if text == PyPI || text == NPM {
		return Rule{Host: text}, nil
	}
	host, portText, hasPort := strings.Cut(text, ":")
	host, wildcard := strings.CutPrefix(host, "*.")
	name, valid := hostName(host)
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case !valid, hasPort && (err != nil || port == 0):
		return Rule{}, errors.New("write HOST, *.HOST, HOST:PORT, @pypi or @npm, where HOST is a name in ASCII and not an address")
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return Rule{}, errors.New("in a sandbox that name is the sandbox itself: give the host another, with --resolve")
	case wildcard && hasPort:
		return Rule{}, errors.New("a wildcard has the ports 80 and 443, and no others")
	case wildcard:
		name = "*." + name
	}
	return Rule{name, uint16(port)}, nil
}

// The last label starts with a letter, so that no resolver takes a name for an address.
var namePattern = regexp.MustCompile(`^([A-Za-z0-9_][A-Za-z0-9_-]{0,62}\.)*[A-Za-z][A-Za-z0-9_-]{0,62}$`)

const maxName = 253

// hostName returns the one spelling of a name that is compared, resolved and recorded.
func hostName(text string) (name string, valid bool) {
	text = strings.TrimSuffix(text, ".")
	if len(text) > maxName || !namePattern.MatchString(text) {
		return "", false
	}
	return strings.ToLower(text), true
}

func (r Rule) String() string {
	if r.Port == 0 {
		return r.Host
	}
	return r.Host + ":" + strconv.Itoa(int(r.Port))
}

func (r Rule) wildcard() bool { return strings.HasPrefix(r.Host, "*.") }
func (r Rule) service() bool  { return strings.HasPrefix(r.Host, "@") }

// names reports whether the rule is about a host, or about all that a narrower wildcard is.
func (r Rule) names(host string) bool {
	return r.Host == host || r.wildcard() && strings.HasSuffix(host, r.Host[1:])
}

func (r Rule) ports() []uint16 {
	if r.Port == 0 {
		return webPorts
	}
	return []uint16{r.Port}
}

// Rules allow what any of them does. An empty list allows nothing.
type Rules []Rule

// ParseRules reads a list.
func ParseRules(texts []string) (rules Rules, err error) {
	for _, text := range texts {
		rule, err := ParseRule(text)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// Strings is the reverse of ParseRules.
func (rs Rules) Strings() []string {
	texts := make([]string, len(rs))
	for i, rule := range rs {
		texts[i] = rule.String()
	}
	return texts
}

// Covers reports whether the rules allow all that another does.
func (rs Rules) Covers(other Rule) bool {
	for _, port := range other.ports() {
		if !slices.ContainsFunc(rs, func(r Rule) bool { return r.names(other.Host) && slices.Contains(r.ports(), port) }) {
			return false
		}
	}
	return true
}

// Within returns what both lists allow.
func (rs Rules) Within(bound Rules) (both Rules) {
	add := func(from, in Rules) {
		for _, rule := range from {
			parts := Rules{rule}
			if rule.Port == 0 && !rule.wildcard() && !in.Covers(rule) {
				parts = Rules{{rule.Host, webPorts[0]}, {rule.Host, webPorts[1]}}
			}
			for _, part := range parts {
				if in.Covers(part) && !both.Covers(part) {
					both = append(both, part)
				}
			}
		}
	}
	add(rs, bound)
	add(bound, rs)
	return both
}

// A Target is a host's name, as hostName spells it, and a port.
type Target struct {
	Host string
	Port uint16
}

func (t Target) String() string { return Rule(t).String() }
