package admission

import "context"

// A Turn is a lock that is granted in order of arrival, and that its holder can lend. The zero one is always free.
type Turn struct{ held, lent chan struct{} }

// NewTurn returns one that is free.
func NewTurn() Turn { return Turn{make(chan struct{}, 1), make(chan struct{}, 1)} }

// Try takes the turn if it is free.
func (t Turn) Try() bool {
	select {
	case t.held <- struct{}{}:
		return true
	default:
		return t.held == nil
	}
}

// Taken reports whether someone has the turn now.
func (t Turn) Taken() bool { return len(t.held) > 0 }

// Take waits for the turn.
func (t Turn) Take(ctx context.Context) error {
	select {
	case t.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Release passes the turn on.
func (t Turn) Release() {
	if t.held != nil {
		<-t.held
	}
}

// Lend lets others Borrow the turn, one at a time, while its holder waits for something else.
// reclaim returns once the holder has it back.
func (t Turn) Lend() (reclaim func()) {
	if t.held == nil {
		return func() {}
	}
	t.lent <- struct{}{}
	return func() { <-t.lent }
}

// Borrow runs f with the turn, as soon as that is free or lent.
func (t Turn) Borrow(ctx context.Context, f func() error) error {
	select {
	case t.held <- struct{}{}:
		defer t.Release()
	case <-t.lent:
		defer t.Lend()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return f()
}
