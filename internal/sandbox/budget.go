package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/limits"
)

// This file is the sandboxes' part in the budget for the whole machine.

const (
	// unsavableFor is how long a sandbox that could not be saved is not asked again.
	unsavableFor = 30 * time.Second
	// A manifest takes about so many times its stored size in memory as it is loaded.
	loadFactor = 6
	heavy      = 1 << 20 // bytes of a manifest that is worth waiting for, or letting go of
)

// Occupants lists what is in the boxes, kept or not.
func (r *Registry) Occupants(ctx context.Context, fresh bool) (all []admission.Occupant) {
	for _, m := range r.Pool.Measure(fresh) {
		o := admission.Occupant{Key: m.Lease, Box: m.Box, Tenant: m.Tenant, Bytes: m.Memory, Cost: admission.Running, Hold: m.Hold}
		s, kept := m.Holder.(*Sandbox)
		o.Kill = func() {
			r.Log.Warn("memory is short, so a sandbox of the tenant that holds the most is killed", "tenant", m.Tenant, "sandbox", fmt.Sprint(m.Holder), "bytes", m.Memory)
			if m.Kill(); kept {
				s.killed.Store(true)
			}
		}
		if kept {
			o.Cost, o.Bytes, o.Used, o.Evict = s.cost(), o.Bytes+s.weight.Load(), r.lastUse(s), func() { s.evict(ctx) }
		}
		all = append(all, o)
	}
	return all
}

// String returns the sandbox's id.
func (s *Sandbox) String() string { return s.ID }

func (r *Registry) lastUse(s *Sandbox) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return s.lastUsed
}

// cost takes no lock that a commit could be holding.
func (s *Sandbox) cost() admission.Cost {
	switch {
	case s.Turn.Taken():
		return admission.Running
	case time.Now().Unix() < s.unsavableUntil.Load():
		return admission.Unsavable
	case s.is(frozen):
		return admission.Frozen
	case !s.is(live):
		return admission.Copy
	case s.running.Load() > 0, s.ports.inUse():
		return admission.Working
	}
	return admission.Idle
}

// evict gives up the sandbox's place in its box, once its variables are on the disk. It takes the turn itself.
func (s *Sandbox) evict(ctx context.Context) {
	if !s.Turn.Try() {
		return
	}
	defer s.Turn.Release()
	if s.noticeKill(ctx); s.is(live) && !s.lease.Dead() {
		_ = s.saveVariables(ctx, lostToMemory) // what follows sees whether it worked
	}
	if s.unsaved() && !s.lease.Dead() {
		s.unsavableUntil.Store(time.Now().Add(unsavableFor).Unix())
		return
	}
	if s.is(live) || s.is(frozen) {
		s.registry.Log.InfoContext(ctx, "memory is short, so an idle sandbox is moved to the disk", "tenant", s.owner.Tenant, "sandbox", s.ID)
	}
	s.endProcesses(lostToMemory)
	s.save(ctx, true)
	s.dropCopy(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Its manifest is memory too. A light one stays for the sake of what the next result is to tell.
	if s.flush(ctx) == nil && (len(s.unlisted)+len(s.unnamed) == 0 || s.weight.Load() >= heavy) {
		s.registry.forget(s, false)
	}
}

// weigh notes the memory that the manifest takes. It needs mu.
func (s *Sandbox) weigh() {
	used := s.files.Usage()
	s.weight.Store(used.Names + EntryBytes*int64(used.Entries))
}

// unsaved reports whether the sandbox has variables that are nowhere else. It needs the turn.
func (s *Sandbox) unsaved() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease != nil && s.chain.Live
}

// noticeKill gives up the copy of a sandbox that was killed between calls, and declares any loss. It needs the turn.
func (s *Sandbox) noticeKill(ctx context.Context) {
	if !s.killed.Load() {
		return
	}
	if s.is(live) {
		s.save(ctx, true)                 // the kill may still be on its way
		_ = s.loseInterpreter(ctx, false) // what is not stored now is deferred
	}
	s.dropCopy(nil) // its files are memory too
	s.killed.Store(false)
	s.unsavableUntil.Store(0)
}

// whyLost gives the reason for a loss, which is this one unless the server has killed the sandbox.
func (s *Sandbox) whyLost(reason string) string {
	if s.killed.Load() {
		return lostToMemory
	}
	return reason
}

// restrainBackground freezes an idle sandbox that has used up its processor time. The next call thaws it. It needs the turn.
func (s *Sandbox) restrainBackground(ctx context.Context) {
	if s.ports.inUse() {
		s.thawForConnections(ctx)
		return
	}
	r := s.registry
	allowed := cmp.Or(time.Duration(limits.Fill(s.Limits, r.Limits.Defaults).CPUSeconds*float64(time.Second)), r.Background)
	// A footprint from before the last call says nothing of now.
	if !s.is(live) || s.lease.Footprint().Background <= allowed || time.Since(s.calledAt) < 2*time.Second {
		return
	}
	r.Log.WarnContext(ctx, "an idle sandbox has used up its processor time, and is frozen until its next call", "tenant", s.owner.Tenant, "sandbox", s.ID)
	if s.freeze(ctx, stoppedForCPU) != nil && s.is(live) {
		s.stopProcesses(ctx)
	}
}

// takeDisk counts bytes against the tenant's share.
func (s *Sandbox) takeDisk(bytes int64) error { return s.registry.Disk.TakeData(s.owner.Tenant, bytes) }

// AddSizes adds the bytes of each tenant's sandboxes and snapshots to its total.
func (r *Registry) AddSizes(ctx context.Context, byTenant map[string]int64) error {
	const folderSize = 4096
	r.processes.addSizes(byTenant)
	for tenant, files := range r.backlogFiles.all() {
		byTenant[tenant] += int64(files) * backlogFileSize
	}
	folders, err := r.Ledger.Store.Folders(ctx)
	for _, folder := range folders {
		blobs := r.blobsOf(folder.Name)
		names, _ := blobs.Names() // it may have just gone
		byTenant[folder.Tenant] += folder.Bytes + int64(min(len(names), 1))*folderSize + blobs.Size(names...)
	}
	return err
}
