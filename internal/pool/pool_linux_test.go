package pool

import (
	"log/slog"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/namespaces"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestLeases(t *testing.T) {
	env, err := environment.Find(t.Context(), testkit.Python(t), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	backend, err := namespaces.New(jail.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer backend.Close()
	var reclaimable *Lease
	p := New(Config{
		Sizes: Sizes{MaxBoxes: 2}, Backend: backend, Options: box.Options{Limits: limits.Defaults()}, Log: slog.New(slog.DiscardHandler),
		Reclaim: func(string) bool {
			if reclaimable == nil {
				return false
			}
			reclaimable.End(nil)
			reclaimable = nil
			return true
		},
	})
	defer p.Close()
	try := func(tenant string, state receipt.State) (*Lease, error) {
		return p.Lease(t.Context(), store.Owner{Tenant: tenant}, env, box.Spec{State: state, Limits: limits.Defaults()}, nil)
	}
	lease := func(tenant string, state receipt.State) *Lease {
		l, err := try(tenant, state)
		if err != nil {
			t.Fatal(err)
		}
		return l
	}

	first, second, other := lease("a", receipt.StateMemory), lease("a", receipt.StateFiles), lease("b", receipt.StateFiles)
	if first.host != second.host || first.host == other.host {
		t.Error("a box does not serve exactly one tenant")
	}
	reclaimable = other
	if third := lease("c", receipt.StateMemory); reclaimable != nil || third.host == other.host {
		t.Error("a full pool did not replace the box that was given up")
	}
	if _, err := try("d", receipt.StateNone); problem.Of(err).Code != client.CodeBusy {
		t.Errorf("with variables in every box: %v", err)
	}
	first.End(nil)
	second.End(box.ErrFailed)
	if again := lease("a", receipt.StateFiles); again.host == first.host {
		t.Error("a box that had failed was used again")
	}
}

// smallBoxes are half full with the memory that a box itself is taken to hold.
type smallBoxes struct{ box.Backend }

func (smallBoxes) Shape() box.Shape { return box.Shape{Capacity: 8, Memory: boxMemory} }

func TestABoxThatIsHalfFullTakesNoMore(t *testing.T) {
	env := testkit.Must(environment.Find(t.Context(), testkit.Python(t), t.TempDir()))
	backend := testkit.Must(namespaces.New(jail.Options{}))
	defer backend.Close()
	p := New(Config{Sizes: Sizes{MaxBoxes: 2}, Backend: smallBoxes{backend}, Options: box.Options{Limits: limits.Defaults()}, Log: slog.New(slog.DiscardHandler)})
	defer p.Close()
	lease := func() *Lease {
		return testkit.Must(p.Lease(t.Context(), store.Owner{Tenant: "a"}, env, box.Spec{State: receipt.StateFiles, Limits: limits.Defaults()}, nil))
	}
	first := lease()
	p.Measure(false)
	if lease().host == first.host {
		t.Error("it took another sandbox")
	}
	first.End(nil)
	if lease().host != first.host {
		t.Error("once empty, it was not used again")
	}
}
