package sandbox

import (
	"context"
	"time"

	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// This file tells an operator what sandboxes use, and counts what they use between calls.

// A oneShotID holds a one-shot's lease.
type oneShotID string

func (id oneShotID) String() string { return "one-shot " + string(id) }

// InUse is what something holds in a box.
type InUse struct {
	CPU           time.Duration // that is in no receipt or total yet
	Memory, Files int64         // bytes
}

// InUse returns what a scope's tenants have in the boxes, by the id of each sandbox or one-shot.
func (r *Registry) InUse(scope store.Scope) map[string]InUse {
	all := map[string]InUse{}
	for _, m := range r.Pool.Measure(true) {
		var id string
		switch holder := m.Holder.(type) {
		case *Sandbox:
			if scope.Covers(holder.owner) {
				id = holder.ID
			}
		case oneShotID:
			id = string(holder)
		}
		if used, sum := m.Lease.Footprint(), all[id]; id != "" { // a grading can have several
			all[id] = InUse{sum.CPU + uncounted(m.Lease), sum.Memory + max(used.Memory-used.Files, 0), sum.Files + used.Files}
		}
	}
	return all
}

func uncounted(lease *pool.Lease) time.Duration {
	return max(lease.Footprint().CPU-time.Duration(lease.Counted.Load()), 0)
}

// The least processor time between calls that is worth a write: each second, and as the sandbox leaves its box.
const (
	countedAtOnce = 100 * time.Millisecond
	countedAtLast = 10 * time.Millisecond
)

// countBackground adds what a memory sandbox has used outside its calls to its owner's total. It needs the turn.
func (s *Sandbox) countBackground(ctx context.Context, least time.Duration) {
	if s.lease == nil || s.shared() {
		return
	}
	if cpu := uncounted(s.lease); cpu >= least && s.registry.Ledger.Store.AddCPU(ctx, s.owner, s.ID, cpu) == nil {
		s.lease.Counted.Add(int64(cpu))
	}
}

// countLast is countBackground for a sandbox that is about to leave its box.
func (s *Sandbox) countLast(ctx context.Context) {
	if s.lease != nil && !s.shared() {
		s.lease.Measure()
		s.countBackground(ctx, countedAtLast)
	}
}

// Checkpoint saves the variables of a memory sandbox that then goes on running. The caller holds the turn.
func (s *Sandbox) Checkpoint(ctx context.Context) error {
	if err := s.checkCopy(ctx); err != nil || !s.Interpreting() {
		return err
	}
	return s.saveVariables(ctx, savedForBackup)
}

// Interpreting reports whether the sandbox has an interpreter that is not frozen.
func (s *Sandbox) Interpreting() bool { return s.is(live) }

// Owner returns the sandbox's.
func (s *Sandbox) Owner() store.Owner { return s.owner }
