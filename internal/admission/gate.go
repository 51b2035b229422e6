// Package admission shares the machine among tenants. The Gate decides when calls
// run, Memory who gives way when that is short, and Disk who may store more.
package admission

import (
	"bytes"
	"container/list"
	"context"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/problem"
)

// Calls that sleep hold slots and use no processor. So while calls wait and
// none gets in, the gate adds a slot: quickly if a processor is idle, and
// slowly if none is. A long call takes an added slot with it when it ends.
const (
	idleStall = 10 * time.Millisecond
	busyStall = time.Second
	longCall  = 100 * time.Millisecond
)

// A Gate decides when calls run. Of the tenants that wait, the one with the
// fewest calls running goes first, and a tenant's own calls keep their order.
type Gate struct {
	quotas Quotas
	idle   func() bool

	mu       sync.Mutex
	tenants  map[string]*share
	running  int
	waiting  int // for a slot or for their sandbox
	bounded  int // those of them that count against the queue
	added    int // slots
	admitted uint64
	lastIn   time.Time
	pacing   bool
}

// A share is a tenant's part of the gate.
type share struct {
	tenant                    string
	running, waiting, bounded int
	queue                     list.List // of chan struct{}, closed on admission
	served                    uint64    // the gate's count at its last admission
}

// A Slot is the right to run.
type Slot struct {
	share *share
	since time.Time
}

// New returns a gate at which nobody waits.
func New(quotas Quotas) *Gate { return newGate(quotas, processorsIdle) }

func newGate(quotas Quotas, idle func() bool) *Gate {
	return &Gate{quotas: quotas, idle: idle, tenants: map[string]*share{}}
}

// Enter waits for a sandbox's turn, unless that is zero, and then for a slot.
// Meanwhile it lends the turn.
// With an error it holds neither. A patient call is never refused.
func (g *Gate) Enter(ctx context.Context, tenant string, turn Turn, patient bool) (Slot, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.tenants[tenant]
	if s == nil {
		s = &share{tenant: tenant}
		g.tenants[tenant] = s
	}
	defer g.forget(s)

	hasTurn := turn.Try()
	if hasTurn && s.queue.Len() == 0 && g.hasRoom(s) {
		g.admit(s)
		return Slot{s, g.lastIn}, nil
	}
	if !patient && g.isFull(s) {
		if hasTurn {
			turn.Release()
		}
		return Slot{}, problem.Busy("too many calls are waiting: try again shortly")
	}
	g.count(s, patient, 1)
	defer g.count(s, patient, -1)
	if !hasTurn {
		g.mu.Unlock()
		err := turn.Take(ctx)
		g.mu.Lock()
		if err != nil {
			return Slot{}, err
		}
	}
	if err := g.await(ctx, s, turn); err != nil {
		turn.Release()
		return Slot{}, err
	}
	return Slot{s, time.Now()}, nil
}

func (g *Gate) await(ctx context.Context, s *share, turn Turn) error {
	admitted := make(chan struct{})
	place := s.queue.PushBack(admitted)
	g.dispatch()
	g.mu.Unlock()
	reclaim := turn.Lend()
	select {
	case <-admitted:
	case <-ctx.Done():
	}
	reclaim()
	g.mu.Lock()
	select {
	case <-admitted:
		return nil
	default:
		s.queue.Remove(place)
		return context.Cause(ctx)
	}
}

// Leave gives a slot back.
func (g *Gate) Leave(held Slot) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	held.share.running--
	if g.added > 0 && time.Since(held.since) >= longCall {
		g.added--
	}
	g.added = min(g.added, g.running)
	g.dispatch()
	g.forget(held.share)
}

// Yield lets another call have the slot of one that waits for its caller, until resume is called.
// It still counts among its tenant's running calls. resume never waits, as its guest could not be made to.
func (g *Gate) Yield() (resume func()) {
	change := func(by int) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.running += by
		g.dispatch()
	}
	change(-1)
	return func() { change(1) }
}

// hasRoom lets a tenant with nothing running pass the slots, so that others
// cannot shut it out.
func (g *Gate) hasRoom(s *share) bool {
	return g.running < g.quotas.Running && s.running < g.quotas.TenantRunning &&
		(g.running < g.quotas.Slots+g.added || s.running == 0)
}

// isFull keeps one place for a tenant that has none, however full others have
// made the queue.
func (g *Gate) isFull(s *share) bool {
	return g.quotas.Queue == 0 || s.bounded >= g.quotas.TenantQueue || g.bounded >= g.quotas.Queue && s.bounded > 0
}

func (g *Gate) count(s *share, patient bool, n int) {
	g.waiting += n
	s.waiting += n
	if !patient {
		g.bounded += n
		s.bounded += n
	}
}

func (g *Gate) admit(s *share) {
	g.running++
	s.running++
	g.admitted++
	s.served, g.lastIn = g.admitted, time.Now()
}

func (g *Gate) forget(s *share) {
	if s.running == 0 && s.waiting == 0 {
		delete(g.tenants, s.tenant)
	}
}

func (g *Gate) dispatch() {
	for g.waiting > 0 {
		s := g.next()
		if s == nil {
			return
		}
		if !g.hasRoom(s) {
			if !g.pacing {
				g.pacing = true
				time.AfterFunc(idleStall, g.pace)
			}
			return
		}
		g.admit(s)
		close(s.queue.Remove(s.queue.Front()).(chan struct{}))
	}
}

// next returns the tenant to serve, of those that only a slot holds back.
func (g *Gate) next() (first *share) {
	if g.running >= g.quotas.Running {
		return nil
	}
	for _, s := range g.tenants {
		if s.queue.Len() > 0 && s.running < g.quotas.TenantRunning &&
			(first == nil || s.running < first.running || s.running == first.running && s.served < first.served) {
			first = s
		}
	}
	return first
}

func (g *Gate) pace() {
	idle := g.idle()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pacing = false
	if stalled := time.Since(g.lastIn); g.next() != nil && (stalled >= busyStall || idle && stalled >= idleStall) {
		g.added = max(g.added, g.running+1-g.quotas.Slots)
	}
	g.dispatch()
}

// Counts says how many calls run, and how many wait.
func (g *Gate) Counts() (running, waiting int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.running, g.waiting
}

// processorsIdle reports whether fewer threads than processors can run now,
// besides the one that asks.
func processorsIdle() bool {
	load, _ := os.ReadFile("/proc/loadavg")
	fields := bytes.Fields(load)
	if len(fields) < 4 {
		return false
	}
	count, _, _ := bytes.Cut(fields[3], []byte("/"))
	runnable, err := strconv.Atoi(string(count))
	return err == nil && runnable <= runtime.NumCPU()
}
