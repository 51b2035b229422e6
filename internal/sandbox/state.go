package sandbox

// A state is where a kept sandbox is in its life, as this server sees it.
type state int32

const (
	stored  state = iota // no box has a copy of its files
	copied               // a box has one, which can be given up at no loss
	tainted              // the copy holds something that was not kept, and must not be used again
	live                 // the copy has an interpreter, with variables
	frozen               // the same, with every process stopped; it can be given up if the variables are saved
	ending               // it is being deleted, and takes no more calls
	closed               // this server is done with it; a request loads it anew, if it still exists
)

// An event moves a sandbox from one state to another.
type event int

const (
	copyMade event = iota
	copyTainted
	copyDropped
	interpreterStarted
	interpreterLost
	processesFrozen
	deleted
	released // for another server, or because one has taken it
)

// transitions is a sandbox's whole life. An event that a state does not list leaves it as it is.
var transitions = map[state]map[event]state{
	stored:  {copyMade: copied, deleted: ending, released: closed},
	copied:  {interpreterStarted: live, copyTainted: tainted, copyDropped: stored, deleted: ending, released: closed},
	tainted: {copyDropped: stored, deleted: ending, released: closed},
	live:    {processesFrozen: frozen, interpreterLost: copied, copyDropped: stored, deleted: ending, released: closed},
	frozen:  {interpreterStarted: live, copyDropped: stored, deleted: ending, released: closed},
	ending:  {released: closed},
}

// is needs no lock, so that a sandbox's trouble holds up nobody who only asks.
func (s *Sandbox) is(want state) bool { return state(s.state.Load()) == want }

// on needs mu.
func (s *Sandbox) on(e event) {
	if next, moves := transitions[state(s.state.Load())][e]; moves {
		s.state.Store(int32(next))
	}
}
