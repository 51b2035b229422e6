package server

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"time"

	"github.com/sealbox-dev/sealbox/internal/machine"
	"github.com/sealbox-dev/sealbox/internal/memory"
)

const (
	leastMemory      = 64 << 20
	mostUsualMemory  = 8 << 30
	worthGivingBack  = 16 << 20
	tendMemoryPeriod = 500 * time.Millisecond
)

// budgetMemory divides the server's own memory between its tenants' requests and the lobby.
func (s *Server) budgetMemory(context.Context) error {
	all := min(machine.Memory(), cmp.Or(s.config.Engine.Budget.Memory, math.MaxInt64))
	size := cmp.Or(s.config.Memory, min(max(all/4, leastMemory), mostUsualMemory))
	if size < leastMemory {
		return fmt.Errorf("server-memory must be at least %d MiB", leastMemory>>20)
	}
	s.lobby = &lobby{size: size / 4, groups: map[string]*group{}}
	s.budget = memory.New(size-s.lobby.size, max(size, all/2))

	ctx, stop := context.WithCancel(context.Background())
	s.atClose(func() error { stop(); return nil })
	go s.tendMemory(ctx, size)
	return nil
}

// tendMemory has Go collect garbage before the server outgrows its budget, and
// returns to the system what large requests have freed, for sandboxes to use.
func (s *Server) tendMemory(ctx context.Context, size int64) {
	samples := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	var highest int64 // that requests and the lobby have held since memory was last given back
	for ticks := time.Tick(tendMemoryPeriod); ctx.Err() == nil; {
		runtimemetrics.Read(samples)
		live := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
		held, peak := s.budget.Held()
		s.metrics.memory.Set(float64(held))
		waiting := s.lobby.bytes()
		held, peak = held+waiting, peak+waiting
		// A collection costs in proportion to what lives, so it must free enough to pay.
		if highest = max(highest, peak); highest-held > max(worthGivingBack, live/4) {
			debug.FreeOSMemory()
			highest = held
		}
		if os.Getenv("GOMEMLIMIT") == "" {
			// Below what is in use, a limit would keep the collector running for nothing.
			debug.SetMemoryLimit(max(size, live+live/8+leastMemory))
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}
