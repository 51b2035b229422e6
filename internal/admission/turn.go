package admission

import "context"

// A Turn is a lock that is granted in order of arrival. A nil one is always free.
type Turn chan struct{}

// NewTurn returns one that is free.
func NewTurn() Turn { return make(Turn, 1) }

// Try takes the turn if it is free.
func (t Turn) Try() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return t == nil
	}
}

// Taken reports whether someone has the turn now.
func (t Turn) Taken() bool { return len(t) > 0 }

// Take waits for the turn.
func (t Turn) Take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Release passes the turn on.
func (t Turn) Release() {
	if t != nil {
		<-t
	}
}
