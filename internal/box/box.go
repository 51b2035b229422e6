// Package box is the server's side of a box: it starts one on any backend,
// holds its channel, and checks all that comes back as untrusted input.
package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// Box is a running box.
type Box struct {
	conn        *Conn
	end         *channel.End
	shape       Shape
	protections []string
	patience    time.Duration
	lastID      atomic.Uint64
	claimed     atomic.Bool

	mu        sync.Mutex
	exchanges map[uint64]*exchange
	err       error

	ending sync.Once
	done   chan struct{}
}

// Start makes a box, and returns it once a guest inside has probed its walls.
func Start(ctx context.Context, backend Backend, options Options) (*Box, error) {
	// Checking the bytecode's digest can overlap with the box's start.
	cache, bytecode := newBytecodeCache(options), make(chan []byte, 1)
	go func() { bytecode <- cache.load() }()
	conn, err := backend.Start(ctx, options.Environment)
	if err != nil {
		return nil, err
	}
	b := &Box{conn: conn, shape: backend.Shape(), patience: patience, exchanges: map[uint64]*exchange{}, done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { b.destroy(fmt.Errorf("%w: %w", ErrDead, context.Cause(ctx))) })
	err = b.setUp(options, cache, <-bytecode)
	if !stop() || err != nil {
		b.destroy(err)
		return nil, fmt.Errorf("starting a box: %w", b.Err())
	}
	go b.listen()
	return b, nil
}

func (b *Box) setUp(options Options, cache bytecodeCache, bytecode []byte) (err error) {
	if b.end, err = channel.Dial(b.conn.Stream); err != nil {
		return err
	}
	setup := &channel.Setup{
		Python:    options.Environment.Python,
		Variables: variables(options.Environment.Variables),
		Preload:   options.Preload,
		Walls:     b.conn.Walls,
		Seccomp:   b.conn.Seccomp,
		GuestUid:  b.conn.GuestUID,
		Warm:      uint32(options.Warm),
		Limits:    options.Limits.message(),
		Bytecode:  bytecode,
	}
	request := b.lastID.Add(1)
	if err := b.end.Send(&channel.SandboxIn{Request: request, Body: &channel.SandboxIn_Setup{Setup: setup}}); err != nil {
		return err
	}
	var answer channel.SandboxOut
	if err := b.end.Receive(&answer); err != nil {
		return err
	}
	if failed := answer.GetFailed(); failed != nil && answer.Request == request {
		return fmt.Errorf("%w: %s", ErrDead, printable(failed.Message))
	}
	ready := answer.GetReady()
	if ready == nil || answer.Request != request {
		return violation("Setup was not answered with Ready")
	}
	if b.protections, err = standing(b.conn, ready.Walls); err != nil {
		return err
	}
	// No guest code has run yet, so this is the zygote's own work.
	cache.save(ready.Bytecode)
	return nil
}

// variables gives every guest a home, a user and a locale, unless its environment does.
func variables(own []string) []string {
	all := slices.Clone(own)
	for _, usual := range []string{"HOME=" + channel.HomeDir, "USER=sandbox", "LOGNAME=sandbox", "LANG=C.UTF-8"} {
		name := usual[:strings.IndexByte(usual, '=')+1]
		if !slices.ContainsFunc(own, func(pair string) bool { return strings.HasPrefix(pair, name) }) {
			all = append(all, usual)
		}
	}
	return all
}

// standing returns the protections in force, or an error if a wall that is needed is down.
func standing(conn *Conn, probed []string) ([]string, error) {
	protections := slices.Clone(conn.Protections)
	for _, wall := range conn.Walls {
		switch {
		case slices.Contains(probed, wall):
			protections = append(protections, wall)
		case wall != channel.WallLandlock:
			return nil, fmt.Errorf("%w: a guest found that the wall %s does not stand: see sealbox doctor", ErrDead, wall)
		}
	}
	for _, limit := range []string{
		channel.LimitMemoryCgroup, channel.LimitMemoryWatchdog, channel.LimitProcessesCgroup, channel.LimitProcessesRlimit,
	} {
		if slices.Contains(probed, limit) {
			protections = append(protections, limit)
		}
	}
	slices.Sort(protections)
	return slices.Compact(protections), nil
}

// Protections names what was probed and found in force, in order.
func (b *Box) Protections() []string { return b.protections }

// Done is closed once the box has ended and nothing of it is left.
func (b *Box) Done() <-chan struct{} { return b.done }

// Err says why the box has ended, or is nil while it lives.
func (b *Box) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err
}

var errClosed = fmt.Errorf("%w: it was closed", ErrDead)

// Close destroys the box and fails its calls.
func (b *Box) Close() error {
	b.destroy(errClosed)
	return nil
}

// errOutOfMemory and errCrashed are the ends that a guest may have brought about.
var (
	errOutOfMemory = fmt.Errorf("%w: it ran out of memory", ErrDead)
	errCrashed     = fmt.Errorf("%w: its kernel crashed", ErrDead)
	errCollapsed   = fmt.Errorf("%w: its channel closed", ErrDead)
)

// destroy ends the box for the first cause given, and returns when it is gone.
func (b *Box) destroy(cause error) {
	b.ending.Do(func() {
		switch {
		case b.conn.OutOfMemory != nil && b.conn.OutOfMemory():
			// That may have cut a frame short, too.
			cause = errOutOfMemory
		case b.conn.Crashed != nil && !errors.Is(cause, ErrDead) && b.conn.Crashed():
			cause = errCrashed
		case errors.Is(cause, io.EOF):
			cause = errCollapsed
		case !errors.Is(cause, ErrViolation) && !errors.Is(cause, ErrDead):
			cause = fmt.Errorf("%w: %w", errCollapsed, cause)
		}
		b.setErr(cause)
		_ = b.conn.Stream.Close()
		if b.conn.Explain != nil && !errors.Is(cause, errClosed) {
			b.setErr(b.conn.Explain(cause))
		}
		close(b.done)
	})
}

func (b *Box) setErr(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = err
}

// listen hands each frame to the exchange that it answers.
func (b *Box) listen() {
	for {
		out := new(channel.SandboxOut)
		err := b.end.Receive(out)
		if err == nil {
			err = b.deliver(out)
		}
		if err != nil {
			b.destroy(err)
			break
		}
	}
	// Only now can no sink be in use.
	b.mu.Lock()
	unanswered, err := b.exchanges, b.err
	b.exchanges = nil
	b.mu.Unlock()
	for _, x := range unanswered {
		x.finish(err)
	}
}

func (b *Box) deliver(out *channel.SandboxOut) error {
	b.mu.Lock()
	x, dead := b.exchanges[out.Request], b.err
	b.mu.Unlock()
	switch {
	case dead != nil:
		return dead
	case x == nil && out.GetFailed() != nil:
		return violation("the box refused a frame: " + printable(out.GetFailed().Message))
	case x == nil:
		return violation("a frame answers no request")
	}
	last, err := x.take(out)
	if last && err == nil {
		b.mu.Lock()
		delete(b.exchanges, out.Request)
		b.mu.Unlock()
		x.finish(nil)
	}
	return err
}

// begin gives an exchange its number.
func (b *Box) begin(x *exchange) error {
	x.number, x.done = b.lastID.Add(1), make(chan struct{})
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.exchanges[x.number] = x
	}
	return b.err
}

// send writes frames. If that fails the box is ending, and listen will say why.
func (b *Box) send(messages ...proto.Message) bool {
	return b.end.Send(messages...) == nil
}

func violation(what string) error {
	return fmt.Errorf("%w: %s", ErrViolation, what)
}

// printable makes text from a box fit to stand in one line of an error.
func printable(text string) string {
	quoted := fmt.Sprintf("%.1000q", text)
	return quoted[1 : len(quoted)-1]
}
