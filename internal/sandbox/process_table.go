package sandbox

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/problem"
)

// These bound what processes hold in the server. Past any of the last four, the ended ones are forgotten, oldest first.
const (
	mostRunning        = 1024 // for a tenant
	mostEnded          = 2048 // likewise
	mostEndedBytes     = 256 << 20
	mostEndedInSandbox = 256
	endedFor           = time.Hour
)

var errNoProcess = problem.NotFound(nil, "there is no such process: an ended one is known for an hour at most, and until the server stops")

// A processTable has the processes that run, and those that have ended lately. Its lock is taken last of all.
type processTable struct {
	running tally

	mu        sync.Mutex
	bySandbox map[string][]*Process // oldest first
	byTenant  map[string]*endedProcesses
}

type endedProcesses struct {
	ended []*Process // in the order of their ends
	bytes int64      // of their output on the disk
}

// reserve counts a process that is about to start. Follow it with add and end, or with unreserve.
func (t *processTable) reserve(tenant string) error {
	if !t.running.add(tenant, 1, mostRunning) {
		return problem.Busy("the tenant has %d processes running: end some", mostRunning)
	}
	return nil
}

func (t *processTable) unreserve(tenant string) { t.running.add(tenant, -1, mostRunning) }

func (t *processTable) add(p *Process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySandbox == nil {
		t.bySandbox, t.byTenant = map[string][]*Process{}, map[string]*endedProcesses{}
	}
	t.bySandbox[p.sandboxID] = append(t.bySandbox[p.sandboxID], p)
}

func (t *processTable) end(p *Process) {
	bytes := p.onDisk()
	t.unreserve(p.tenant)
	t.mu.Lock()
	defer t.mu.Unlock()
	own := cmp.Or(t.byTenant[p.tenant], new(endedProcesses))
	t.byTenant[p.tenant] = own
	p.endedAt, p.endedBytes = time.Now(), bytes
	own.ended, own.bytes = append(own.ended, p), own.bytes+bytes
	siblings := slices.DeleteFunc(slices.Clone(own.ended), func(other *Process) bool { return other.sandboxID != p.sandboxID })
	if len(siblings) > mostEndedInSandbox {
		t.forget(siblings[0])
	}
	for len(own.ended) > mostEnded || own.bytes > mostEndedBytes && len(own.ended) > 1 {
		t.forget(own.ended[0])
	}
}

// forget needs the lock, and a process that has ended.
func (t *processTable) forget(p *Process) {
	own, isIt := t.byTenant[p.tenant], func(other *Process) bool { return other == p }
	own.ended, own.bytes = slices.DeleteFunc(own.ended, isIt), own.bytes-p.endedBytes
	if t.bySandbox[p.sandboxID] = slices.DeleteFunc(t.bySandbox[p.sandboxID], isIt); len(t.bySandbox[p.sandboxID]) == 0 {
		delete(t.bySandbox, p.sandboxID)
	}
	go p.free()
}

// prune forgets the ended processes that are old, or that belong to a sandbox that is gone.
func (t *processTable) prune(gone string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range slices.Clone(t.bySandbox[gone]) {
		if !p.endedAt.IsZero() {
			t.forget(p)
		}
	}
	for tenant, own := range t.byTenant {
		for len(own.ended) > 0 && time.Since(own.ended[0].endedAt) > endedFor {
			t.forget(own.ended[0])
		}
		if len(own.ended) == 0 {
			delete(t.byTenant, tenant)
		}
	}
}

func (t *processTable) of(sandbox string) []*Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.bySandbox[sandbox])
}

// addSizes adds the bytes of each tenant's held output to its total.
func (t *processTable) addSizes(byTenant map[string]int64) {
	t.mu.Lock()
	var all []*Process
	for _, some := range t.bySandbox {
		all = append(all, some...)
	}
	t.mu.Unlock()
	for _, p := range all {
		byTenant[p.tenant] += p.onDisk()
	}
}

// Processes lists those that run or have ended lately, oldest first.
func (s *Sandbox) Processes() []*Process { return s.registry.processes.of(s.ID) }

// Process finds one of those.
func (s *Sandbox) Process(id string) (*Process, error) {
	for _, p := range s.Processes() {
		if p.ID == id {
			return p, nil
		}
	}
	return nil, errNoProcess
}
