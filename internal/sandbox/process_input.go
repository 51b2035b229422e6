package sandbox

import (
	"context"
	"encoding/hex"
	"errors"
	"hash"
	"sync"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/receipt"
)

// ErrNoStdin is wrapped by the error for input that a process cannot be given.
var ErrNoStdin = errors.New("the process's stdin is closed: it has ended, or was started or told to take no more input")

// tellPatience bounds an order's wait for earlier input to be read, or for a kill to take effect.
const tellPatience = 5 * time.Second

// endOfFile is what Ctrl-D sends. A terminal cannot be closed in any other way.
const endOfFile = 4

// An Order is one thing to tell a process.
type Order struct {
	Stdin  []byte
	Close  bool // its stdin
	Signal syscall.Signal
}

// givenInput sums up a process's stdin for its last entry, so that a caller can check it without the chain.
type givenInput struct {
	mu     sync.Mutex
	sum    hash.Hash
	closed bool
}

func (g *givenInput) add(order Order) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sum.Write(order.Stdin)
	g.closed = g.closed || order.Close
}

func (g *givenInput) total() (digest string, closed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return hex.EncodeToString(g.sum.Sum(nil)), g.closed
}

// Tell records an order that the policy has passed, and carries it out. It waits while stdin is full.
// A process that has ended needs no signal, and no end to its input.
func (p *Process) Tell(ctx context.Context, id string, asked receipt.Requested, order Order) error {
	l, n := p.live.Load(), ledger.NewEntry(receipt.KindProcessInput, asked)
	n.Execution, n.Observed.Process, n.Observed.Signal = id, p.ID, int(order.Signal)
	closed := problem.Conflict(ErrNoStdin, "%v", ErrNoStdin)
	patience, cancel := context.WithTimeout(ctx, tellPatience)
	defer cancel()
	switch ended := l == nil || !p.Running(); {
	case ended && len(order.Stdin) > 0:
		return closed
	case ended:
		return nil
	case order.Signal != 0:
		err := l.sandbox.Record(ctx, n)
		if err == nil {
			err = l.Signal(order.Signal)
		}
		if err == nil && order.Signal == syscall.SIGKILL {
			p.Wait(patience) // so that the next list does not have it running
		}
		return err
	case l.input.Take(patience) != nil:
		return problem.Busy("the process has not read what it was sent before")
	}
	defer l.input.Release()
	if l.Stdin == nil && len(order.Stdin) > 0 {
		return closed
	} else if l.Stdin == nil {
		return nil
	}
	err := l.sandbox.Record(ctx, n)
	if err != nil {
		return err
	}
	l.given.add(order)
	switch err = l.Stdin.Send(ctx, order.Stdin); {
	case err != nil || !order.Close:
	case p.listed.Terminal:
		err = l.Stdin.Send(ctx, []byte{endOfFile})
	default:
		_, l.Stdin = l.Stdin.Close(), nil // if that fails, it has just ended
	}
	if err != nil && ctx.Err() == nil {
		return closed
	}
	return err
}

// Resize sets the size of the process's terminal.
func (p *Process) Resize(size client.Terminal) error {
	if !p.listed.Terminal {
		return problem.Conflict(nil, "the process has no terminal")
	}
	if l := p.live.Load(); l != nil {
		return l.Resize(size.Cols, size.Rows)
	}
	return nil
}
