package sandbox

import (
	"context"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file gives a sandbox's copy its way out, and puts all that it reaches into the chain.

// openGateway adds a way out to a spec, if the grant has one. It starts shut.
func (r *Registry) openGateway(tenant string, grant egress.Grant, spec *box.Spec) (*egress.Gateway, error) {
	gateway, err := r.Egress.Open(tenant, grant)
	if err != nil {
		return nil, problem.Unavailable(err, "the way out could not be opened")
	}
	if gateway != nil {
		spec.Network = gateway
	}
	return gateway, nil
}

// Narrow holds a memory sandbox's running code to the rules of a token that has come to use it.
func (s *Sandbox) Narrow(bound egress.Rules) {
	if !s.shared() {
		s.gateway.Load().Narrow(bound)
	}
}

// deferContacts gives those that belong to no result an entry of their own. It needs mu.
func (s *Sandbox) deferContacts() {
	if contacts := s.gateway.Load().Take(); len(contacts) > 0 {
		n := ledger.NewEntry(receipt.KindNetwork, s.requested())
		n.Observed.Network, s.contactsAt = contacts, time.Now()
		s.chain.Defer(n)
	}
}

// hangUp ends the connections of a sandbox that pauses, and notes what they did.
func (s *Sandbox) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gateway.Load().HangUp()
	s.deferContacts()
}

// shutGateway comes before the last entry of a copy. It needs mu.
func (s *Sandbox) shutGateway() {
	s.gateway.Load().Shut()
	s.deferContacts()
}

// recordContactsIfDue bounds what is lost with the server. It needs the turn. What it cannot store now stays deferred.
func (s *Sandbox) recordContactsIfDue(ctx context.Context) {
	_ = s.locked(func() error {
		if s.gateway.Load() == nil || time.Since(s.contactsAt) < min(saveEvery, s.registry.Sizes.Idle) {
			return nil
		}
		s.deferContacts()
		return s.flush(ctx)
	})
}

// permit opens the way out for a call or a process. What was reached before it is not its doing.
func (s *Sandbox) permit(job *Job) {
	if gateway := s.gateway.Load(); gateway != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.cell.Load() == nil {
			s.deferContacts()
		}
		s.contactsAt = time.Now()
		gateway.Permit(job.Network.Rules())
	}
}

// takeContacts ends a call's use of the way out. Only a memory sandbox's connections outlive a call.
func (r *run) takeContacts(gateway *egress.Gateway) {
	if r.Asked.State != receipt.StateMemory {
		gateway.Shut()
	}
	r.entry.Observed.Network = append(r.entry.Observed.Network, gateway.Take()...)
}
