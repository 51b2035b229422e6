package egress

import (
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// Answer returns the reply to a DNS query, or nil to one that is malformed. It asks no other server.
func (g *Gateway) Answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	text := strings.TrimSuffix(question.Name.String(), ".")
	switch host := g.find(text); {
	case host < 0:
		if reply.RCode = dnsmessage.RCodeNameError; question.Type != dnsmessage.TypePTR { // programs ask for their own name unprompted
			g.refuse(Target{Host: shown(text)}, "")
		}
	case question.Type == dnsmessage.TypeA:
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: addressOf(host).As4()},
		}}
	}
	packed, _ := reply.Pack() // nil for a name that cannot be written
	return packed
}

// find returns the place among g.hosts of a name that is permitted on some port, or -1.
func (g *Gateway) find(text string) int {
	name, valid := hostName(text)
	for rule, service := range g.config.Services {
		if service.Host == name {
			name = rule
		}
	}
	names := func(r Rule) bool { return r.names(name) }
	if !valid || !slices.ContainsFunc(g.Permitted(), names) {
		return -1
	}
	if exact := slices.Index(g.hosts, name); exact >= 0 {
		return exact
	}
	return slices.IndexFunc(g.hosts, func(host string) bool { return names(Rule{Host: host}) })
}
