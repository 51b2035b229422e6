package admission

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"time"
)

// This file makes room in memory.

// A sample is what the tenants had to share at one look.
type sample struct {
	at    time.Time
	bytes int64
}

// look takes in the machine, acts on it, and returns how long it is safe not to look again.
func (m *Memory) look() time.Duration {
	m.mu.Lock()
	looked := m.looked
	m.looked = make(chan struct{})
	m.mu.Unlock()
	defer close(looked)

	// Nobody is to be killed or moved by figures from before the shortage. Only this goroutine writes last.
	fresh := m.config.Free(m.last.held) < max(m.last.hold, min(m.last.soft, m.last.free))
	all, v := m.config.Survey(fresh), view{byTenant: map[string]int64{}}
	v.occupants = len(all)
	for _, o := range all {
		v.held, v.byTenant[o.Tenant] = v.held+o.Bytes, v.byTenant[o.Tenant]+o.Bytes
	}
	v.free = m.config.Free(v.held)
	// On a machine that other programs fill, the levels follow what is left for this one.
	v.levels = levelsOf(min(v.held+v.free, m.config.Total))

	m.mu.Lock()
	defer m.mu.Unlock()
	var wanted int64 // the waiting go in one by one, so the largest is enough
	for n := range m.waiting {
		wanted = max(wanted, n.bytes)
		v.byTenant[n.tenant] += 0 // one that waits has a share too
	}
	divisible, tenants := v.held+v.free-v.soft, int64(max(len(v.byTenant), 1))
	v.share = divisible / tenants
	// Memory that was just taken, or is on its way back from a kill, is neither held nor free. That
	// shrinks every share for a moment, which is no reason to move the sandboxes of a modest tenant.
	m.recent = slices.DeleteFunc(m.recent, func(s sample) bool { return s.bytes <= divisible || time.Since(s.at) > killTime })
	m.recent = append(m.recent, sample{time.Now(), divisible})
	v.recentShare = m.recent[0].bytes / tenants
	maps.DeleteFunc(m.leaving, func(_ any, until time.Time) bool { return !until.IsZero() && time.Now().After(until) })
	slices.SortFunc(all, func(a, b Occupant) int { return cmp.Or(cmp.Compare(a.Cost, b.Cost), a.Used.Compare(b.Used)) })

	margin := v.free - v.soft
	if margin < wanted {
		m.relieve(&v, all, wanted)
	} else {
		m.holdSince = time.Time{}
	}
	if most := m.config.Tenant; most > 0 {
		for tenant := range v.byTenant {
			margin = min(margin, m.holdToLimit(ofTenant(all, tenant), most, m.wantedBy(tenant)))
		}
		margin = min(margin, most)
	}
	room := max(margin, v.free-v.hold)
	if m.config.Box > 0 {
		room = min(room, m.holdBoxes(all))
	}
	v.coming = m.coming(all)
	m.last = v
	m.short.Store(margin < 0)

	pause := time.Duration(float64(max(room, 0)) / growth / float64(runtime.NumCPU()) * float64(time.Second))
	if m.config.Tenant > 0 || len(m.waiting) > 0 {
		pause = min(pause, holdFor)
	}
	return min(max(pause, shortestLook), longestLook)
}

func (m *Memory) coming(among []Occupant) (bytes int64) {
	for _, o := range among {
		if m.isLeaving(o) {
			bytes += o.Bytes
		}
	}
	return bytes
}

func (m *Memory) isLeaving(o Occupant) bool {
	_, leaving := m.leaving[o.Key]
	return leaving
}

func (m *Memory) isOverdue() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.evictedAt)), func(began time.Time) bool { return time.Since(began) > longestEviction })
}

// relieve takes the steps of a shortage, each only if those before are not enough.
func (m *Memory) relieve(v *view, all []Occupant, wanted int64) {
	idleFor, dearest := calmIdle, Idle
	if len(m.waiting) > 0 {
		idleFor = 0
	}
	// What a tenant within its share waits for is as good as taken.
	left, overdue := v.free, false
	for n := range m.waiting {
		if v.byTenant[n.tenant]+n.bytes <= v.share {
			left, overdue = min(left, v.free-n.bytes), m.isOverdue() && !m.isKilling(all)
		}
	}
	if left < v.hold {
		idleFor, dearest = 0, Working
	}
	// A box that has just had a call is likely to get the next, and costs far more to start than it saves.
	v.shrunk = m.config.Shrink(max(idleFor, time.Duration(min(v.free/v.kill, 1))*calmIdle))
	over := map[string]int64{}
	for tenant, held := range v.byTenant {
		over[tenant] = held - v.recentShare
	}
	if left < v.hold && len(over) > 0 {
		over[v.greatest()] += v.recentShare - v.share
	}
	for n := range m.waiting {
		over[n.tenant] += n.bytes
	}
	m.evict(all, v.soft+wanted-v.free, func(o Occupant) bool {
		if o.Cost > dearest || time.Since(o.Used) < idleFor || o.Cost > Copy && over[o.Tenant] <= 0 {
			return false
		}
		over[o.Tenant] -= o.Bytes
		return true
	})
	coming := m.coming(all)
	if v.free >= v.hold || coming == 0 {
		m.holdSince = time.Time{}
	} else {
		m.holdSince = cmp.Or(m.holdSince, time.Now())
		m.hold(all, func(o Occupant) bool { return v.byTenant[o.Tenant] > v.share || time.Since(m.holdSince) < longestHold })
	}
	// What little the sandboxes hold is not what fills a machine that has other programs.
	if v.held >= v.kill && (left < v.kill && (coming == 0 || overdue) && !v.shrunk || v.free < v.kill/2 && !m.isKilling(all)) {
		m.kill(ofTenant(all, v.greatest()))
	}
}

// greatest returns the tenant that holds the most.
func (v *view) greatest() string {
	return slices.MaxFunc(slices.Collect(maps.Keys(v.byTenant)), func(a, b string) int { return cmp.Compare(v.byTenant[a], v.byTenant[b]) })
}

// wantedBy returns the largest need of a tenant that waits.
func (m *Memory) wantedBy(tenant string) (bytes int64) {
	for n := range m.waiting {
		if n.tenant == tenant {
			bytes = max(bytes, n.bytes)
		}
	}
	return bytes
}

// holdBoxes keeps each box within its bound, and returns the least that any has left.
func (m *Memory) holdBoxes(all []Occupant) int64 {
	inBox := map[any][]Occupant{}
	for _, o := range all {
		inBox[o.Box] = append(inBox[o.Box], o)
	}
	left := m.config.Box
	for _, own := range inBox {
		left = min(left, m.holdToLimit(own, m.config.Box, 0))
	}
	return left
}

// holdToLimit takes the steps of a shortage among occupants that share a limit, and returns what is left of that.
func (m *Memory) holdToLimit(own []Occupant, most, wanted int64) (left int64) {
	excess := -most
	for _, o := range own {
		excess += o.Bytes
	}
	if excess+wanted <= 0 {
		return -excess
	}
	m.evict(own, excess+wanted, func(o Occupant) bool { return o.Cost <= Idle || o.Cost == Working && excess > 0 })
	switch {
	case excess <= 0:
	case m.coming(own) > 0:
		m.hold(own, func(Occupant) bool { return true })
	default:
		m.kill(own)
	}
	return -excess
}

func ofTenant(all []Occupant, tenant string) []Occupant {
	return slices.DeleteFunc(slices.Clone(all), func(o Occupant) bool { return o.Tenant != tenant })
}

// evict has those that may make way, in order, until so many bytes are on their way back.
func (m *Memory) evict(among []Occupant, bytes int64, may func(Occupant) bool) {
	// Saving takes a processor, and some memory of its own.
	saves := 2 * runtime.NumCPU()
	for _, o := range among {
		if m.isLeaving(o) {
			bytes, saves = bytes-o.Bytes, saves-1
			may(o) // which counts it against its tenant
		}
	}
	for _, o := range among {
		if bytes <= 0 || o.Cost >= Idle && saves <= 0 {
			return
		}
		if m.isLeaving(o) || !may(o) {
			continue
		}
		if bytes, m.leaving[o.Key] = bytes-o.Bytes, (time.Time{}); o.Cost >= Idle {
			saves--
		}
		m.evicted++
		m.evictedAt[o.Key] = time.Now()
		go func() {
			o.Evict()
			m.mu.Lock()
			defer m.mu.Unlock()
			if delete(m.evictedAt, o.Key); m.leaving[o.Key].IsZero() {
				delete(m.leaving, o.Key)
			}
			if len(m.waiting) > 0 {
				time.AfterFunc(shortestLook, m.lookSoon) // not at once, as one that failed would be asked again without end
			}
		}()
	}
}

func (m *Memory) hold(among []Occupant, must func(Occupant) bool) {
	for _, o := range among {
		if o.Cost == Running && !m.isLeaving(o) && must(o) {
			o.Hold(holdFor)
		}
	}
}

func (m *Memory) isKilling(among []Occupant) bool {
	return slices.ContainsFunc(among, func(o Occupant) bool { return !m.leaving[o.Key].IsZero() })
}

// kill ends the largest of some occupants that has processes.
func (m *Memory) kill(among []Occupant) {
	among = slices.DeleteFunc(among, func(o Occupant) bool { return o.Cost == Copy })
	if len(among) == 0 {
		return
	}
	victim := slices.MaxFunc(among, func(a, b Occupant) int { return cmp.Compare(a.Bytes, b.Bytes) })
	m.leaving[victim.Key] = time.Now().Add(killTime)
	m.killed++
	victim.Kill()
}
