package admission

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

const mib = 1 << 20

// A fakeMachine has 1,000 MiB, so its levels are 400, 200 and 100.
type fakeMachine struct {
	*Memory
	occupants []Occupant
	mu        sync.Mutex
	did       []string
}

// newMachine takes occupants as "name MiB cost", whose tenant is the name's first letter. All have long been idle, the first for longest.
func newMachine(t *testing.T, tenantLimit int64, occupants ...string) *fakeMachine {
	m := new(fakeMachine)
	for i, text := range occupants {
		var name, cost string
		var size int64
		_, _ = fmt.Sscan(text, &name, &size, &cost)
		note := func(what string) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.did = append(m.did, what+" "+name)
		}
		m.occupants = append(m.occupants, Occupant{
			Key: name, Box: name[:1], Tenant: name[:1], Bytes: size * mib, Used: time.Unix(int64(i), 0),
			Cost:  Cost(slices.Index([]string{"copy", "frozen", "idle", "working", "unsavable", "running"}, cost)),
			Evict: func() { note("evict"); <-t.Context().Done() },
			Hold:  func(time.Duration) { note("hold") },
			Kill:  func() { note("kill") },
		})
	}
	m.Memory = NewMemory(MemoryConfig{
		Total: 1000 * mib, Tenant: tenantLimit * mib, Free: func(held int64) int64 { return 1000*mib - held },
		Survey: func(bool) []Occupant { return slices.Clone(m.occupants) }, Shrink: func(time.Duration) bool { return false }, Running: func() int { return 0 },
	})
	return m
}

func TestWhoGivesWay(t *testing.T) {
	for name, c := range map[string]struct {
		occupants  []string
		limit, box int64
		want       string
	}{
		"enough room":                         {occupants: []string{"a1 500 idle", "b1 90 copy"}},
		"anyone's copy goes first":            {occupants: []string{"a1 500 idle", "b1 150 copy"}, want: "evict b1"},
		"then the idle of who is over":        {occupants: []string{"b1 250 idle", "a1 200 idle", "a2 200 idle"}, want: "evict a1"},
		"a paused one before those":           {occupants: []string{"a1 300 idle", "a2 350 frozen"}, want: "evict a2"},
		"nobody within a share":               {occupants: []string{"b1 250 idle", "a1 600 running"}},
		"commands only when it is urgent":     {occupants: []string{"a1 700 working"}},
		"and calls wait meanwhile":            {occupants: []string{"a1 700 working", "b1 150 running"}, want: "evict a1, hold b1"},
		"a kill is of the greatest tenant":    {occupants: []string{"b1 400 unsavable", "a1 300 running", "a2 220 running"}, want: "kill a1"},
		"no kill while room is coming":        {occupants: []string{"a1 400 idle", "a2 520 running"}, want: "evict a1, hold a2"},
		"unless it cannot wait":               {occupants: []string{"a1 400 idle", "a2 570 running"}, want: "evict a1, hold a2, kill a2"},
		"a tenant's own limit":                {occupants: []string{"b1 90 idle", "a1 80 idle", "a2 80 running"}, limit: 100, want: "evict a1, hold a2"},
		"which kills if nothing can make way": {occupants: []string{"a1 120 running"}, limit: 100, want: "kill a1"},
		"a full box":                          {occupants: []string{"b1 90 idle", "a1 80 idle", "a2 80 running"}, box: 100, want: "evict a1, hold a2"},
		"a full box in which all run":         {occupants: []string{"b1 90 running", "a1 40 running", "a2 80 running"}, box: 100, want: "kill a2"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMachine(t, c.limit, c.occupants...)
				m.config.Box = c.box * mib
				m.look()
				synctest.Wait()
				if slices.Sort(m.did); strings.Join(m.did, ", ") != c.want {
					t.Errorf("got %q, want %q", m.did, c.want)
				}
			})
		})
	}
}

func TestMemoryThatNobodyHoldsMovesAModestTenantOnlyIfItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 0, "b1 150 idle", "a1 200 unsavable")
		m.look()
		m.config.Free = func(int64) int64 { return 100 * mib }
		m.look()
		if synctest.Wait(); len(m.did) > 0 {
			t.Errorf("at once: %q", m.did)
		}
		time.Sleep(2 * killTime)
		m.look()
		if synctest.Wait(); !slices.Equal(m.did, []string{"evict b1"}) {
			t.Errorf("later: %q", m.did)
		}
	})
}

func TestWhoIsLetIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 0, "a1 700 idle")
		go m.Run(t.Context())
		synctest.Wait()
		if _, err := m.Admit(t.Context(), "b", 0); err != nil {
			t.Errorf("a tenant within its share got %v", err)
		}
		// The sandbox never finishes saving.
		if _, err := m.Admit(t.Context(), "a", 0); err == nil || problem.Of(err).Code != client.CodeBusy {
			t.Errorf("the tenant that is over it got %v", err)
		}
	})
}

func TestCommandsOverAShareGiveWayToANeedWithinOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 0, "a1 780 working")
		go m.Run(t.Context())
		_, _ = m.Admit(t.Context(), "b", 200*mib)
		if synctest.Wait(); !slices.Equal(m.did, []string{"evict a1"}) {
			t.Errorf("got %q", m.did)
		}
	})
}

func TestASlowSaveIsCutShortOnlyForATenantWithinItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 0, "a1 780 idle")
		go m.Run(t.Context())
		for _, step := range []struct {
			after  time.Duration
			tenant string
			kills  bool
		}{{0, "b", false}, {longestEviction, "a", false}, {0, "b", true}} {
			time.Sleep(step.after)
			_, _ = m.Admit(t.Context(), step.tenant, 200*mib)
			m.mu.Lock()
			if slices.Contains(m.did, "kill a1") != step.kills {
				t.Errorf("%+v: got %q", step, m.did)
			}
			m.mu.Unlock()
		}
	})
}

func TestCallsThatWaitDoNotKeepTheMachineBusyWithLooking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 0, "a1 610 idle")
		var looks atomic.Int64
		m.config.Survey = func(bool) []Occupant { looks.Add(1); return slices.Clone(m.occupants) }
		go m.Run(t.Context())
		synctest.Wait()
		_, _ = m.Admit(t.Context(), "a", 0)
		if most := int64(roomPatience / shortestLook / 2); looks.Load() > most {
			t.Errorf("%d looks, for one call that waited", looks.Load())
		}
	})
}

func TestPromisesCountTowardsAShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 0, "b1 10 running")
		go m.Run(t.Context())
		var err error
		for err == nil {
			_, err = m.Admit(t.Context(), "a", 100*mib)
		}
		if _, err := m.Admit(t.Context(), "b", 100*mib); err != nil {
			t.Error(err)
		}
	})
}

func TestWhatCanNeverFitIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, began := newMachine(t, 0), time.Now()
		go m.Run(t.Context())
		if _, err := m.Admit(t.Context(), "a", 2000*mib); err == nil || !strings.Contains(err.Error(), "2000 MiB") || time.Since(began) > 0 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}
