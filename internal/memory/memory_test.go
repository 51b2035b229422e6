package memory

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func open(t *testing.T, b *Budget, tenant string) *Account {
	t.Helper()
	var a *Account
	a = b.NewAccount(func() { go a.Close() })
	want(t, a.Open(tenant, 1000), nil)
	return a
}

func want(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEachTenantLeavesRoomForTheNext(t *testing.T) {
	b := New(100*mib, 200*mib)
	want(t, open(t, b, "first").TakeNow(Body, 150*mib), nil) // overdrawn
	for i, tenant := range []string{"a", "b", "c", "d"} {
		taken := 0
		for a := open(t, b, tenant); a.TakeNow(Result, mib) == nil; {
			taken++
		}
		if share := 50 >> i; taken < share-1 || taken > share+1 {
			t.Errorf("%s got %d MiB, want about %d", tenant, taken, share)
		}
	}
	// A small request still gets in, and never waits.
	want(t, open(t, b, "d").TakeNow(Body, 1000), nil)
	for b.NewAccount(nil).Open("a", mib) == nil {
	}
	open(t, b, "e")
	want(t, open(t, b, "e").TakeNow(Body, 201*mib), ErrTooLarge)
}

func TestRequestsThatGrowTogetherAllEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(10*mib, 20*mib)
		var requests sync.WaitGroup
		for i := range 40 {
			a := open(t, b, []string{"a", "b"}[i%2])
			requests.Go(func() {
				defer a.Close()
				for step := range 16 {
					want(t, a.Take(t.Context(), []Use{Body, Result}[step/8], mib), nil)
					if time.Sleep(time.Millisecond); step == 7 {
						a.Release(4 * mib)
					}
				}
			})
		}
		requests.Wait()
		if now, peak := b.Held(); now != 0 || peak > 30*mib || len(b.tenants) > 0 || b.overdrawn != nil {
			t.Errorf("%d bytes are left of %d, in %v", now, peak, b.tenants)
		}
	})
}

func TestOnlyASlowClientLosesTheOverdraft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(10*mib, 20*mib)
		holder := open(t, b, "a")
		want(t, holder.TakeNow(Body, 15*mib), nil)
		want(t, open(t, b, "a").Take(t.Context(), Body, 15*mib), ErrBusy) // not to its own tenant

		done := holder.Work()
		want(t, open(t, b, "b").Take(t.Context(), Body, 15*mib), ErrBusy)
		done()
		brief, cancel := context.WithTimeout(t.Context(), clientGrace/2)
		defer cancel()
		want(t, open(t, b, "b").Take(brief, Body, 15*mib), ErrBusy)
		want(t, open(t, b, "b").Take(t.Context(), Body, 15*mib), nil)
	})
}

func TestSizes(t *testing.T) {
	if size, commas := OfJSON([]byte(`{"a,": "\",{\\", "b": [1, ",,"], "`)); commas != 3 || size != 384+6*64 {
		t.Errorf("got %d bytes and %d commas", size, commas)
	}
	if got := OfText([]byte("é\xffa\uFFFD")); got != 2+3+1+3 {
		t.Errorf("got %d", got)
	}
}

func TestAnOverdraftEndsWithThePressure(t *testing.T) {
	b := New(100*mib, 200*mib)
	burst, lasting := open(t, b, "a"), open(t, b, "a")
	want(t, burst.TakeNow(Body, 32*mib), nil)
	want(t, lasting.TakeNow(Body, 2*mib), nil) // overdrawn
	burst.Close()
	want(t, open(t, b, "a").TakeNow(Body, 150*mib), nil)
}
