package sandbox

import "testing"

func after(from state, events ...event) state {
	s := new(Sandbox)
	s.state.Store(int32(from))
	for _, e := range events {
		s.on(e)
	}
	return state(s.state.Load())
}

func TestTheLifeOfASandbox(t *testing.T) {
	for name, life := range map[string]struct {
		events []event
		want   state
	}{
		"a first cell":                     {[]event{copyMade, interpreterStarted}, live},
		"a crash leaves the copy":          {[]event{copyMade, interpreterStarted, interpreterLost}, copied},
		"a pause and a resume":             {[]event{copyMade, interpreterStarted, processesFrozen, interpreterStarted}, live},
		"nothing to freeze":                {[]event{copyMade, processesFrozen}, copied},
		"a lost box":                       {[]event{copyMade, interpreterStarted, copyDropped}, stored},
		"no interpreter without a copy":    {[]event{interpreterStarted}, stored},
		"a tainted copy is not used again": {[]event{copyMade, copyTainted, interpreterLost, interpreterStarted, copyMade}, tainted},
		"a deletion is not undone":         {[]event{copyMade, deleted, interpreterStarted, copyDropped, copyMade}, ending},
	} {
		if got := after(stored, life.events...); got != life.want {
			t.Errorf("%s: the state is %d, want %d", name, got, life.want)
		}
	}
	for from := stored; from <= closed; from++ {
		for e := copyMade; e <= released; e++ {
			if after(from, released, e) != closed {
				t.Errorf("event %d opens a sandbox that was released from state %d", e, from)
			}
		}
	}
}
