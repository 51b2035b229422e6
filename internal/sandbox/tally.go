package sandbox

import (
	"maps"
	"sync"
)

// A tally counts things by tenant.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// add reports false, and changes nothing, if the tenant's count would pass most.
func (t *tally) add(tenant string, n, most int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	count := t.counts[tenant] + n
	if count > most {
		return false
	}
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	if t.counts[tenant] = count; count == 0 {
		delete(t.counts, tenant)
	}
	return true
}

func (t *tally) all() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}
