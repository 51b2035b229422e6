package pool

import (
	"context"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
)

const (
	// measurePatience is how long Measure waits. A box that is slower keeps its last footprints.
	measurePatience = 25 * time.Millisecond
	// boxMemory is about what a box's orchestrator and zygotes hold.
	boxMemory = 64 << 20
)

// A Measured lease has its sandbox's footprint, with a part of its box's own memory.
type Measured struct {
	*Lease
	box.Footprint
	Box *box.Box
}

// Measure returns every lease. With fresh, idle sandboxes are looked at anew, which takes longer.
func (p *Pool) Measure(fresh bool) (all []Measured) {
	inBox := map[*box.Box][]*Lease{}
	for key := range p.leases.Range {
		l := key.(*Lease)
		inBox[l.host.box] = append(inBox[l.host.box], l)
	}
	measured := make(chan struct{}, len(inBox))
	for b := range inBox {
		go func() { b.Measure(fresh); measured <- struct{}{} }()
	}
	patience := measurePatience
	if fresh {
		patience *= 2
	}
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	for range inBox {
		select {
		case <-measured:
		case <-ctx.Done():
		}
	}
	for _, leases := range inBox {
		var held int64
		for _, l := range leases {
			footprint := l.Footprint()
			footprint.Memory += boxMemory / int64(len(leases))
			all, held = append(all, Measured{l, footprint, l.host.box}), held+footprint.Memory
		}
		leases[0].host.held.Store(held)
	}
	return all
}

// Measure renews the lease's footprint, unless its box is slow to answer.
func (l *Lease) Measure() {
	measured := make(chan struct{})
	go func() { l.host.box.Measure(false); close(measured) }()
	select {
	case <-measured:
	case <-time.After(measurePatience):
	}
}

// Shrink closes the warm boxes, and those that have held no sandbox for so long. It reports whether there were any.
func (p *Pool) Shrink(idle time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	spare := append(slices.DeleteFunc(p.idle(), func(b *pooled) bool { return time.Since(b.idleSince) < idle }), p.warm...)
	if len(spare) > 0 {
		p.retire(spare...)
		p.refillAt = time.Now().Add(refillDelay)
	}
	return len(spare) > 0
}

func (p *Pool) cpuShare(weight float64) box.CPUShare {
	return box.CPUShare{Weight: weight, Most: p.config.TenantCPUs * weight, MostOfAll: p.config.CPUs}
}

// shareCPUs divides a tenant's share among its boxes that are in use, so that having more gains it nothing.
func (p *Pool) shareCPUs() {
	inUse := map[string][]*pooled{}
	for key, boxes := range p.used {
		for _, b := range boxes {
			if b.holds > 0 && isClosed(b.ready) && !b.dead() {
				inUse[key.owner.Tenant] = append(inUse[key.owner.Tenant], b)
			}
		}
	}
	for _, boxes := range inUse {
		for _, b := range boxes {
			if weight := 1 / float64(len(boxes)); weight != b.weight && b.box.ShareCPU(p.cpuShare(weight)) == nil {
				b.weight = weight
			}
		}
	}
}
