package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// Carry serves a guest's connection to one of the listeners, to its end.
func (g *Gateway) Carry(listener netip.AddrPort, guest net.Conn) {
	rule := Rule{g.hostAt(listener.Addr()), listener.Port()}
	l, release := g.attach(guest, Target(rule))
	if l == nil {
		return
	}
	defer release()
	switch service, served := g.config.Services[rule.Host]; {
	case served && rule.Port == webPorts[0]:
		if l.admit(Target{service.Host, rule.Port}, rule) && l.begin() == nil {
			l.serve(service)
		}
	case rule.service():
		g.refuse(Target(rule), "")
	case slices.Contains(webPorts, rule.Port):
		l.carryWeb(rule)
	default:
		l.carryOther(rule)
	}
}

// carryWeb dials nothing until the guest has said which host it means.
func (l *link) carryWeb(rule Rule) {
	first, err := readOpening(l, true)
	if err != nil {
		if len(first.read) > 0 {
			l.gateway.refuse(Target(rule), receipt.ReasonProtocol)
		}
		return
	}
	if name, valid := hostName(first.name); valid && rule.wildcard() && rule.names(name) {
		rule.Host = name
	}
	if !l.isNamed(first.name, Target(rule)) || !l.admit(Target(rule), rule) {
		return
	}
	if server, err := l.connect(first.protocol == plainHTTP && rule.Port == webPorts[0]); err == nil {
		l.relay(first, server)
	}
}

// carryOther dials at once, as in some protocols the server speaks first.
func (l *link) carryOther(rule Rule) {
	if !l.admit(Target(rule), rule) {
		return
	}
	server, err := l.connect(false)
	if err != nil {
		return
	}
	greeted := make(chan struct{})
	go func() {
		defer close(greeted)
		// Until the guest has spoken, all that the server says is passed on.
		if _, err := copyBytes(l, server); err == nil {
			_ = l.CloseWrite()
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			l.end()
		}
	}()
	first, err := readOpening(l, false)
	switch {
	case err != nil:
		l.gateway.refuse(l.to, receipt.ReasonProtocol)
	case first.protocol == opaque:
		l.send(&resumed{l, first.read}, server)
		<-greeted
	case l.isNamed(first.name, l.to):
		_ = server.SetReadDeadline(time.Unix(1, 0))
		<-greeted
		_ = server.SetReadDeadline(time.Time{})
		l.relay(first, server)
	}
}

// isNamed reports whether SNI or Host fits a target, and records a refusal if not. One server may answer for many names.
func (l *link) isNamed(said string, to Target) bool {
	name, _ := hostName(said)
	switch {
	case said == "" && Rule(to).wildcard():
		l.gateway.refuse(to, receipt.ReasonProtocol)
	case said != "" && name != to.Host:
		l.gateway.refuse(Target{shown(said), to.Port}, receipt.ReasonOtherName)
	default:
		return true
	}
	return false
}

// relay goes on with a connection whose opening has passed.
func (l *link) relay(first opening, server *upstream) {
	guest := &resumed{l, first.read}
	if first.protocol == plainHTTP {
		l.forward(guest, server, false)
		return
	}
	switch secrets, err := l.gateway.secretsFor(l.ctx, l.to); {
	case err != nil:
		l.fail(receipt.ReasonUnreachable, err)
	case len(secrets) > 0:
		l.forward(l.gateway.authority.impersonate(guest, l.to.Host), server, true)
	default:
		var sending sync.WaitGroup
		sending.Go(func() { l.send(guest, server) })
		if _, err := copyBytes(l, server); err != nil || l.CloseWrite() != nil {
			l.end()
		}
		sending.Wait()
	}
}

// send passes on what the guest writes. If the server takes no more, the guest still gets what it has said.
func (l *link) send(guest io.Reader, server *upstream) {
	_, err := copyBytes(server, guest)
	if failed, isOurs := errors.AsType[*net.OpError](err); err == nil {
		_ = server.CloseWrite()
	} else if !isOurs || failed.Op != "write" {
		l.end()
	}
}

// connect dials the link's target, and records why if it cannot. The connection ends with the link.
func (l *link) connect(plain bool) (*upstream, error) {
	server, err := l.gateway.config.dial(l.ctx, l.to, plain, l.begin)
	switch {
	case errors.Is(err, ErrForbidden):
		l.gateway.refuse(l.to, receipt.ReasonAddress)
	case err != nil:
		l.fail(receipt.ReasonUnreachable, err)
	default:
		server.keep = context.AfterFunc(l.ctx, func() { _ = server.Conn.Close() })
	}
	return server, err
}
