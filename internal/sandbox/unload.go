package sandbox

import "slices"

// A sandbox that is in no box still has its settings and its manifest in the
// server's memory. All of that is in the store too, from where a request loads it.

// loadedBytes returns about how much that is. It needs mu.
func (s *Sandbox) loadedBytes() int64 {
	const own, pair = 2 << 10, 80
	size := own + s.weight.Load()
	for _, pairs := range []map[string]string{s.Metadata, s.Env, s.tags.Labels} {
		for key, value := range pairs {
			size += int64(pair + len(key) + len(value))
		}
	}
	for _, layer := range s.chain.Variables {
		for _, key := range layer.Keys {
			size += int64(pair + len(key))
		}
	}
	return size
}

// noteLoaded makes room for a sandbox that has just been loaded, sooner than Tidy would.
func (r *Registry) noteLoaded(s *Sandbox) {
	s.mu.Lock()
	size := s.loadedBytes()
	s.mu.Unlock()
	if r.loadedLately.Add(size) > r.LoadedBytes/4 {
		r.unloadSurplus()
	}
}

// unloadSurplus lets go of those that are in no box and past LoadedBytes, the longest
// idle first. Each tenant's latest stays, however large, as it is likely to be used again.
func (r *Registry) unloadSurplus() {
	r.loadedLately.Store(0)
	room, seen := r.LoadedBytes, map[string]bool{}
	for _, s := range slices.Backward(r.idleIn(stored, "")) {
		if !s.Turn.Try() {
			continue
		}
		if s.mu.TryLock() {
			room -= s.loadedBytes()
			// What the next result has yet to tell is not in the store.
			told := len(s.unlisted)+len(s.unnamed)+len(s.untold) == 0 && !s.restored
			if room < 0 && seen[s.owner.Tenant] && told && s.is(stored) && s.chain.Flushed() {
				r.forget(s, false)
			}
			s.mu.Unlock()
		}
		seen[s.owner.Tenant] = true
		s.Turn.Release()
	}
}
