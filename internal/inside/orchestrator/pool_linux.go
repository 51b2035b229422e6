package orchestrator

import (
	"sync"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// spareInits is how many idle inits a zygote keeps beyond its warm guests.
const spareInits = 8

// pool holds what a zygote has forked ahead of need.
type pool struct {
	mu       sync.Mutex
	warm     []*guest // confined one-shot guests that have had no call
	spawning int      // more of them on the way
	waiting  []chan *guest
	idle     []*initProcess
}

// oneShot returns a guest for a one-shot, forked ahead if one fits the limits and it needs no way out.
func (z *zygote) oneShot(limits *channel.Limits, egress *sandbox) (*guest, error) {
	usual := z.box.setup.Limits
	sameVolume := limits.WorkspaceBytes == usual.WorkspaceBytes && limits.WorkspaceEntries == usual.WorkspaceEntries
	if egress == nil && sameVolume && (z.box.group != nil || limits.Processes == usual.Processes) {
		if g := z.takeWarm(); g != nil {
			return g, nil
		}
	}
	return z.spawn(z.takeIdle(), spawning{limits: limits, egress: egress})
}

// takeWarm returns a waiting guest, or the next that is already on its way, or nil.
func (z *zygote) takeWarm() *guest {
	z.mu.Lock()
	for len(z.warm) > 0 {
		g := z.warm[0]
		z.warm = z.warm[1:]
		if !g.disturbed() {
			z.mu.Unlock()
			return g
		}
		go g.discard()
	}
	if z.spawning <= len(z.waiting) {
		z.mu.Unlock()
		return nil
	}
	next := make(chan *guest, 1)
	z.waiting = append(z.waiting, next)
	z.mu.Unlock()
	return <-next
}

func (z *zygote) keepWarm(g *guest) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.warm = append(z.warm, g)
}

// refill forks guests in the background until enough are waiting.
func (z *zygote) refill() {
	z.mu.Lock()
	defer z.mu.Unlock()
	for z.box.platform.private() && len(z.warm)+z.spawning-len(z.waiting) < int(z.box.setup.Warm) {
		z.spawning++
		go z.spawnAhead()
	}
}

func (z *zygote) spawnAhead() {
	// After a failure a call spawns for itself, and reports the error.
	g, _ := z.spawn(z.takeIdle(), spawning{limits: z.box.setup.Limits})
	z.mu.Lock()
	defer z.mu.Unlock()
	z.spawning--
	if len(z.waiting) > 0 {
		z.waiting[0] <- g
		z.waiting = z.waiting[1:]
	} else if g != nil {
		z.warm = append(z.warm, g)
	}
}

// takeIdle returns an init that has no guest, or nil.
func (z *zygote) takeIdle() *initProcess {
	z.mu.Lock()
	defer z.mu.Unlock()
	if len(z.idle) == 0 {
		return nil
	}
	last := z.idle[len(z.idle)-1]
	z.idle = z.idle[:len(z.idle)-1]
	return last
}

// keepIdle takes back an init whose one-shot left nothing behind.
func (z *zygote) keepIdle(p *initProcess) {
	z.mu.Lock()
	keep := len(z.idle) < spareInits
	if keep {
		z.idle = append(z.idle, p)
	}
	z.mu.Unlock()
	if !keep {
		p.end()
	}
}
