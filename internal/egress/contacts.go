package egress

import (
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/receipt"
)

// The most entries that name a host. Each kind has its own, so that refusals cannot hide what was reached.
const (
	maxAllowed = 128
	maxRefused = 32
)

// contacts is a bounded list, in the order of first contact.
type contacts []receipt.Contact

// entry returns the one that stands for a contact, until the next call. In a full list,
// one that was allowed goes under its rule's host, and one that was refused under "*".
func (list *contacts) entry(c receipt.Contact, ruleHosts []string) *receipt.Contact {
	find := func() int {
		return slices.IndexFunc(*list, func(old receipt.Contact) bool {
			old.Sent, old.Received = 0, 0
			return old == c
		})
	}
	at := find()
	if at < 0 && list.full(c.Allowed) {
		wildcard := slices.IndexFunc(ruleHosts, func(host string) bool { return host != c.Host && Rule{Host: host}.names(c.Host) })
		if !c.Allowed {
			c = receipt.Contact{Host: "*"}
		} else if wildcard >= 0 {
			c.Host = ruleHosts[wildcard]
		}
		at = find()
	}
	if at < 0 {
		at, *list = len(*list), append(*list, c)
	}
	return &(*list)[at]
}

func (list contacts) full(allowed bool) bool {
	count := 0
	for _, c := range list {
		if c.Allowed == allowed {
			count++
		}
	}
	return allowed && count >= maxAllowed || !allowed && count >= maxRefused
}

// shown makes a guest's text fit to stand as a host in a receipt.
func shown(text string) string {
	if name, valid := hostName(text); valid {
		return name
	}
	safe := []byte(text[:min(len(text), 64)])
	for i, c := range safe {
		if !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_", rune(c)) {
			safe[i] = '?'
		}
	}
	return string(safe)
}
