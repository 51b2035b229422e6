package admission

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/problem"
)

// An Occupant is a sandbox that holds memory in a box.
type Occupant struct {
	Key    any // the same in each survey
	Box    any // likewise
	Tenant string
	Bytes  int64
	Cost   Cost
	Used   time.Time // when it last was

	Evict func()              // gives its room up, and returns when that is done or has failed
	Hold  func(time.Duration) // stops its running call for a moment
	Kill  func()
}

// Cost is what an occupant loses with its room.
type Cost int

// The costs, from the least.
const (
	Copy      Cost = iota // nothing: its files are on the disk
	Frozen                // paused processes
	Idle                  // threads; its variables are saved first
	Working               // commands too
	Unsavable             // variables, so it can only be killed
	Running               // a call, likewise
)

// MemoryConfig sets a Memory up.
type MemoryConfig struct {
	Total  int64 // for the server and all its boxes
	Tenant int64 // the most for one; 0 for all that the others leave
	Box    int64 // the most for the occupants of one box; 0 for no bound

	// Free returns what is left of Total, given what the occupants hold.
	Free   func(held int64) int64
	Survey func(fresh bool) []Occupant // with fresh, idle ones are looked at anew
	// Shrink closes boxes that have been empty for so long, and reports whether there were any.
	Shrink  func(idle time.Duration) bool
	Running func() int // calls
}

// levels are amounts of free memory. Below soft, idle occupants make way. Below
// hold, running calls wait for them to. Below kill, one is ended.
type levels struct{ soft, hold, kill int64 }

// levelsOf leaves room for what guests can take between two looks.
func levelsOf(usable int64) levels {
	step := min(max(usable/10, 32<<20), 128<<20*int64(runtime.NumCPU()))
	return levels{soft: 2*step + min(2*step, 1<<30), hold: 2 * step, kill: step}
}

const (
	// growth is about the most bytes that one processor can fill in a second.
	growth       = 2 << 30
	shortestLook = 10 * time.Millisecond
	longestLook  = time.Second
	restForEach  = 100 * time.Microsecond
	// calmIdle is how long an occupant must have been idle to make way while nobody waits.
	calmIdle = 2 * time.Second
	holdFor  = 100 * time.Millisecond
	// longestHold bounds how long a tenant within its share waits for another to make way.
	longestHold  = 2 * time.Second
	killTime     = 2 * time.Second // for a kill to show in the free memory
	roomPatience = 20 * time.Second
	// longestEviction bounds how long one save can keep a tenant that is within its share from a call.
	longestEviction = time.Minute
	// smallNeed is what any call takes, and the levels allow for.
	smallNeed = 16 << 20
)

// Memory keeps the machine from running out. Each tenant's share is an equal part
// of what all can hold, and it may have more for as long as no other needs that.
// A nil one lets everything in.
type Memory struct {
	config MemoryConfig
	wake   chan struct{}
	short  atomic.Bool

	mu              sync.Mutex
	looked          chan struct{} // closed at the end of the next look
	last            view
	promised        map[*need]struct{} // to copies that are being made
	waiting         map[*need]struct{} // for room
	leaving         map[any]time.Time  // occupants that are being evicted; or killed, until then
	evictedAt       map[any]time.Time  // when each eviction that is under way began
	holdSince       time.Time
	recent          []sample // the largest first
	evicted, killed int64
}

type need struct {
	tenant string
	bytes  int64
}

// A view is the machine at one look.
type view struct {
	levels
	occupants   int
	free, held  int64
	share       int64
	byTenant    map[string]int64
	coming      int64 // bytes that are on their way back
	shrunk      bool
	recentShare int64 // the largest that share has lately been
}

// NewMemory returns one that must be Run.
func NewMemory(config MemoryConfig) *Memory {
	return &Memory{
		config: config, wake: make(chan struct{}, 1), looked: make(chan struct{}),
		waiting: map[*need]struct{}{}, promised: map[*need]struct{}{}, leaving: map[any]time.Time{}, evictedAt: map[any]time.Time{},
	}
}

// Short reports whether room is being made.
func (m *Memory) Short() bool { return m != nil && m.short.Load() }

// Counts says how many occupants have ever been asked to make way, and how many killed.
func (m *Memory) Counts() (evicted, killed int64) {
	if m == nil {
		return 0, 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.evicted, m.killed
}

// Run watches the machine until ctx ends, the more closely the less is free.
func (m *Memory) Run(ctx context.Context) {
	for ctx.Err() == nil {
		pause := m.look()
		due := time.After(pause)
		// With many occupants, looking whenever asked would take the processors from their calls.
		select {
		case <-time.After(min(pause, time.Duration(m.last.occupants)*restForEach)):
		case <-ctx.Done():
		}
		select {
		case <-due:
		case <-m.wake:
		case <-ctx.Done():
		}
	}
}

func (m *Memory) lookSoon() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// AwaitRoom holds a call back, before it has a slot, while its tenant must give way.
func (m *Memory) AwaitRoom(ctx context.Context, tenant string) error {
	done, err := m.Admit(ctx, tenant, 0)
	if err == nil {
		done()
	}
	return err
}

// Admit waits until a tenant may take so many more bytes. Call done once it has, or will not.
func (m *Memory) Admit(ctx context.Context, tenant string, bytes int64) (done func(), err error) {
	if m == nil || bytes <= smallNeed && !m.short.Load() {
		return func() {}, nil
	}
	n, patience := &need{tenant, bytes}, time.After(roomPatience)
	m.mu.Lock()
	defer m.mu.Unlock()
	if fits, _ := m.fits(n); fits && bytes <= smallNeed && m.config.Tenant == 0 && m.last.free >= m.last.hold {
		return func() {}, nil
	}
	m.waiting[n] = struct{}{}
	defer delete(m.waiting, n)
	m.lookSoon()
	for late := false; ; {
		looked := m.looked
		m.mu.Unlock()
		select {
		case <-looked:
		case <-patience:
			late = true
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		m.mu.Lock()
		switch fits, hopeless := m.fits(n); {
		case err != nil:
			return nil, err
		case fits:
			m.promised[n] = struct{}{}
			return func() {
				m.mu.Lock()
				defer m.mu.Unlock()
				if delete(m.promised, n); len(m.waiting) > 0 {
					m.lookSoon()
				}
			}, nil
		case hopeless && bytes > smallNeed:
			return nil, problem.Busy("the server has too little free memory for the sandbox's %d MiB of files and variables: try again later, or delete some", bytes>>20)
		case late:
			return nil, problem.Busy("the server is short of memory: try again shortly")
		}
	}
}

// fits says whether a need can be met now, or else whether nothing that is under way could change that.
func (m *Memory) fits(n *need) (fits, hopeless bool) {
	v := &m.last
	left, own, running := v.free-n.bytes, v.byTenant[n.tenant]+n.bytes, m.config.Running()
	for promise := range m.promised {
		if left -= promise.bytes; promise.tenant == n.tenant {
			own += promise.bytes
		}
	}
	for waiter := range m.waiting {
		running -= int(min(waiter.bytes, 1)) // it has a slot, and is not running
	}
	alone := v.coming == 0 && !v.shrunk && len(m.promised) == 0 && running <= 0
	switch {
	case alone:
		return n.bytes <= smallNeed || left >= v.kill/2 && (m.config.Tenant == 0 || n.bytes <= m.config.Tenant), true
	case m.config.Tenant > 0 && own > m.config.Tenant:
		return false, false
	case own <= v.share:
		return left >= v.kill, false
	}
	return left >= v.soft || left >= v.hold && v.coming == 0, false
}
