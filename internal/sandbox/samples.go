package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/pool"
)

// SampleEvery is how often the use of each sandbox that is in a box is noted.
const SampleEvery = 5 * time.Second

const maxSamples = int(time.Hour / SampleEvery)

// A Sample is what a sandbox used at a moment, as its box observed it from outside.
type Sample struct {
	At            time.Time
	CPUs          float64 // how many it has kept busy since the sample before
	Memory, Files int64   // bytes
}

// samples are held for as long as their sandbox is loaded.
type samples struct {
	mu   sync.Mutex
	all  []Sample
	last struct { // what the next sample's processor time is counted from
		lease *pool.Lease
		cpu   time.Duration
		at    time.Time
	}
}

// Sample notes what each sandbox in a box is using.
func (r *Registry) Sample(context.Context) error {
	for _, m := range r.Pool.Measure(false) {
		if s, kept := m.Holder.(*Sandbox); kept {
			s.samples.add(m.Lease)
		}
	}
	return nil
}

func (h *samples) add(lease *pool.Lease) {
	h.mu.Lock()
	defer h.mu.Unlock()
	used, now, last := lease.Footprint(), time.Now(), &h.last
	if last.lease != lease {
		last.lease, last.cpu, last.at = lease, 0, now.Add(-SampleEvery)
	}
	busy := float64(max(used.CPU-last.cpu, 0)) / float64(max(now.Sub(last.at), 1))
	h.all = append(h.all[max(len(h.all)+1-maxSamples, 0):], Sample{now, busy, max(used.Memory-used.Files, 0), used.Files})
	last.cpu, last.at = used.CPU, now
}

// Samples returns up to an hour of them. A sandbox that is in no box has one more, of now: it holds only its files.
func (s *Sandbox) Samples() (all []Sample, err error) {
	s.samples.mu.Lock()
	all = slices.Clone(s.samples.all)
	s.samples.mu.Unlock()
	err = s.locked(func() error {
		if s.is(stored) {
			all = append(all, Sample{At: time.Now(), Files: s.files.Usage().Bytes})
		}
		return nil
	})
	return all, err
}
