package admission

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func neverIdle() bool { return false }

func mustEnter(t *testing.T, g *Gate, tenant string) Slot {
	t.Helper()
	held, err := g.Enter(t.Context(), tenant, Turn{}, false)
	if err != nil {
		t.Fatal(err)
	}
	return held
}

// queue has a call wait at the gate. Once it is in, it sends its name and leaves.
func queue(t *testing.T, g *Gate, tenant, name string, served chan<- string) {
	t.Helper()
	_, before := g.Counts()
	go func() {
		if held, err := g.Enter(t.Context(), tenant, Turn{}, false); err == nil {
			served <- name
			g.Leave(held)
		}
	}()
	testkit.Eventually(t, func() error {
		if _, waiting := g.Counts(); waiting == before {
			return fmt.Errorf("%s does not wait", name)
		}
		return nil
	})
}

func TestTenantsTakeTurns(t *testing.T) {
	g := newGate(Quotas{Slots: 1, Running: 1, TenantRunning: 1, Queue: 9, TenantQueue: 9}, neverIdle)
	held, served := mustEnter(t, g, "a"), make(chan string, 6)
	for _, name := range []string{"a1", "a2", "a3", "a4", "b1", "b2"} {
		queue(t, g, name[:1], name, served)
	}
	g.Leave(held)
	var order string
	for range cap(served) {
		order += <-served + " "
	}
	if order != "b1 a1 b2 a2 a3 a4 " {
		t.Errorf("the order is %s", order)
	}
}

func TestFloodLeavesOthersAPlaceInTheQueue(t *testing.T) {
	g := newGate(Quotas{Slots: 1, Running: 1, TenantRunning: 1, Queue: 2, TenantQueue: 2}, neverIdle)
	mustEnter(t, g, "a")
	for _, tenant := range []string{"a", "a", "b"} {
		queue(t, g, tenant, tenant, nil)
	}
	for _, tenant := range []string{"a", "b"} {
		if _, err := g.Enter(t.Context(), tenant, Turn{}, false); err == nil || problem.Of(err).Code != client.CodeBusy {
			t.Errorf("%s past the queue got %v", tenant, err)
		}
	}
}

func TestSleepingCallsDoNotHoldTheSlots(t *testing.T) {
	g := newGate(Quotas{Slots: 1, Running: 4, TenantRunning: 4, Queue: 9, TenantQueue: 9}, func() bool { return true })
	for range 4 {
		mustEnter(t, g, "a")
	}
	queue(t, g, "a", "the fifth", nil)
}

func TestGateKeepsItsBoundsAndForgetsNothing(t *testing.T) {
	quotas := Quotas{Slots: 2, Running: 3, TenantRunning: 2, Queue: 8, TenantQueue: 4}
	g, turns := newGate(quotas, func() bool { return true }), []Turn{{}, NewTurn(), NewTurn()}
	var (
		running atomic.Int32
		callers sync.WaitGroup
	)
	for seed := range uint64(24) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 200 {
				ctx, cancel := context.WithCancel(t.Context())
				if random.IntN(3) == 0 {
					go cancel()
				}
				turn, patient := turns[random.IntN(len(turns))], random.IntN(2) == 0
				held, err := g.Enter(ctx, fmt.Sprint(seed%3), turn, patient)
				if err == nil {
					if int(running.Add(1)) > quotas.Running {
						t.Error("too many are running")
					}
					running.Add(-1)
					g.Leave(held)
					turn.Release()
				} else if patient && !errors.Is(err, context.Canceled) {
					t.Errorf("a patient call got %v", err)
				}
				cancel()
			}
		})
	}
	callers.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	if left := g.running + g.waiting + g.bounded + len(g.tenants) + len(turns[1].held) + len(turns[2].held); left != 0 {
		t.Errorf("the gate is not empty: %+v", g)
	}
}
