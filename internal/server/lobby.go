package server

import (
	"container/list"
	"sync"
)

// The lobby holds what no tenant's account pays for: connections between
// requests, and requests that have yet to show a token. When it is full, the
// tenant that has most there loses its oldest. Strangers count as one tenant, so
// a flood of them shuts nobody out: a newcomer needs only a moment.
type lobby struct {
	size int64

	mu     sync.Mutex
	held   int64
	groups map[string]*group
}

const strangers = "" // no tenant has this name

type group struct {
	tenant   string
	held     int64
	visitors list.List // oldest first
}

// A visitor is a connection or a request. The lobby's lock guards its place.
type visitor struct {
	drop func() // ends it, and must not wait

	group *group // nil while it is not in the lobby
	place *list.Element
	bytes int64
}

func (l *lobby) enter(v *visitor, tenant string, bytes int64) {
	l.mu.Lock()
	l.remove(v)
	if v.group = l.groups[tenant]; v.group == nil {
		v.group = &group{tenant: tenant}
		l.groups[tenant] = v.group
	}
	v.place = v.group.visitors.PushBack(v)
	l.resize(v, bytes)
	l.mu.Unlock()
}

// grow adds to what a visitor holds, up to most, if it is in the lobby.
func (l *lobby) grow(v *visitor, bytes, most int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if v.group != nil {
		l.resize(v, min(v.bytes+bytes, most))
	}
}

func (l *lobby) leave(v *visitor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(v)
}

func (l *lobby) bytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held
}

// makeRoom drops one visitor, and reports whether there was any.
func (l *lobby) makeRoom() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropOne()
}

func (l *lobby) resize(v *visitor, bytes int64) {
	l.held, v.group.held, v.bytes = l.held+bytes-v.bytes, v.group.held+bytes-v.bytes, bytes
	for l.held > l.size && l.dropOne() {
	}
}

func (l *lobby) remove(v *visitor) {
	g := v.group
	if g == nil {
		return
	}
	l.held, g.held = l.held-v.bytes, g.held-v.bytes
	if g.visitors.Remove(v.place); g.visitors.Len() == 0 {
		delete(l.groups, g.tenant)
	}
	v.group, v.bytes = nil, 0
}

func (l *lobby) dropOne() bool {
	var largest *group
	for _, g := range l.groups {
		if largest == nil || g.held > largest.held {
			largest = g
		}
	}
	if largest == nil {
		return false
	}
	oldest := largest.visitors.Front().Value.(*visitor)
	l.remove(oldest)
	oldest.drop()
	return true
}
