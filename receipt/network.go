package receipt

import (
	"cmp"
	"fmt"
	"slices"
)

// Network is a way out: the hosts that a guest may reach, and the secrets that are set on its requests to them.
type Network struct {
	Allow   []string `json:"allow,omitzero"`    // each HOST, *.HOST, HOST:PORT, @pypi or @npm
	Secrets []string `json:"secrets,omitempty"` // by name
}

// A Contact sums up a sandbox's connections to one host and port, or its tries.
// The guest chose the Host of one that was not allowed. In a full list, "*"
// stands for further refusals, and a rule's *.HOST for further hosts below that.
type Contact struct {
	Host     string `json:"host"`
	Port     int    `json:"port"` // 0 if the name was only looked up
	Allowed  bool   `json:"allowed"`
	Sent     int64  `json:"sent"` // bytes
	Received int64  `json:"received"`
	Reason   string `json:"reason,omitempty"` // why it was refused, if not for want of a rule, or why it failed
}

// The reasons of a Contact. The last two are of one that was allowed.
const (
	ReasonAddress     = "private_address"
	ReasonOtherName   = "other_name"
	ReasonProtocol    = "protocol"
	ReasonConnections = "connections"
	ReasonTransfer    = "transfer"
	ReasonUnreachable = "unreachable"
	ReasonCertificate = "certificate"
)

// Trouble says in words why a contact was refused or failed. It is empty if it went well.
func (c Contact) Trouble() string {
	if c.Allowed && c.Reason == "" {
		return ""
	}
	host := c.Host
	if c.Port != 0 {
		host = fmt.Sprint(host, ":", c.Port)
	}
	return fmt.Sprintf("%q %s", host, cmp.Or(map[string]string{
		"":                "is not an allowed host",
		ReasonAddress:     "was refused, as its address is private",
		ReasonOtherName:   "was refused, as the connection was to another host",
		ReasonProtocol:    "was refused, as the connection did not name it in HTTP or TLS",
		ReasonConnections: "was refused, as too many connections were open",
		ReasonTransfer:    "was cut off at the limit of bytes",
		ReasonUnreachable: "could not be reached",
		ReasonCertificate: "has a certificate that does not verify",
	}[c.Reason], "was not reached"))
}

// Connected reports whether any contact was allowed, so that the world outside may have shaped a call.
func Connected(contacts []Contact) bool {
	return slices.ContainsFunc(contacts, func(c Contact) bool { return c.Allowed })
}

// checkNetwork demands that no more was in force than was asked for.
func checkNetwork(got *Network, asked Network) error {
	got = cmp.Or(got, new(Network))
	for _, lists := range [][2][]string{{got.Allow, asked.Allow}, {got.Secrets, asked.Secrets}} {
		for _, item := range lists[0] {
			if !slices.Contains(lists[1], item) {
				return &MismatchError{"network", fmt.Sprintf("of the request includes %q, which was not asked for", item)}
			}
		}
	}
	return nil
}
