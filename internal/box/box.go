// Package box is the server's side of a box: it starts one on any backend,
// holds its channel, and checks all that comes back as untrusted input.
package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Box is a running box.
type Box struct {
	conn        *Conn
	session     *channel.Session
	shape       Shape
	protections []string
	checkEvery  atomic.Int64 // a time.Duration
	lastID      atomic.Uint64
	claimed     atomic.Bool
	measuring   atomic.Bool
	footprints  atomic.Pointer[map[uint64]Footprint]
	networks    sync.Map     // each open sandbox's Network, by its id
	answering   atomic.Int32 // streams that the box has opened

	mu  sync.Mutex
	due map[*request]time.Time // when each answer is expected
	err error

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
	b := &Box{conn: conn, shape: backend.Shape(), due: map[*request]time.Time{}, done: make(chan struct{})}
	b.checkEvery.Store(int64(checkEvery))
	stop := context.AfterFunc(ctx, func() { b.destroy(fmt.Errorf("%w: %w", ErrDead, context.Cause(ctx))) })
	err = b.setUp(options, cache, <-bytecode)
	if !stop() || err != nil {
		b.destroy(err)
		return nil, fmt.Errorf("starting a box: %w", b.Err())
	}
	go b.watch()
	return b, nil
}

func (b *Box) setUp(options Options, cache bytecodeCache, bytecode []byte) error {
	end, err := channel.Dial(b.conn.Stream)
	if err != nil {
		return err
	}
	b.session = channel.NewSession(end, channel.Server)
	runner, bundle := pythonRunner(options.Environment, bytecode)
	setup := &channel.Setup{
		Runner:    runner,
		Libraries: options.Libraries,
		Standard:  options.Standard,
		Walls:     b.conn.Walls,
		Seccomp:   b.conn.Seccomp,
		GuestUid:  b.conn.GuestUID,
		Warm:      uint32(options.Warm),
		Limits:    wireLimits(options.Limits),
		Handover:  b.conn.TakeSocket != nil,
	}
	stream, err := b.session.Open(&channel.Request{Kind: &channel.Request_Setup{Setup: setup}})
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- b.session.Run(b.accept) }()
	_, _ = stream.Write(bundle) // if this fails, the answer says why
	stream.Flush()
	var compiled []byte
	answer, err := stream.Receive()
	for ; len(answer.GetData()) > 0 && len(compiled) < channel.MaxBundle; answer, err = stream.Receive() {
		compiled = append(compiled, answer.GetData()...)
	}
	ready := answer.GetReady()
	switch {
	case err != nil:
		return err
	case answer.GetFailed() != nil:
		return fmt.Errorf("%w: %s", ErrDead, printable(answer.GetFailed().Message))
	case ready == nil:
		return channel.Violation("Setup was not answered with Ready")
	}
	go func() { b.destroy(<-ended) }()
	if b.protections, err = standing(b.conn, ready.Walls); err != nil {
		return err
	}
	// No guest code has run yet, so this is the zygote's own work.
	cache.save(compiled)
	return nil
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
	errOutOfMemory  = fmt.Errorf("%w: it ran out of memory", ErrDead)
	errServerMemory = fmt.Errorf("%w, as the machine did", errOutOfMemory)
	errCrashed      = fmt.Errorf("%w: its kernel crashed", ErrDead)
	errCollapsed    = fmt.Errorf("%w: its channel closed", ErrDead)
)

// destroy ends the box for the first cause given, and returns when it is gone.
func (b *Box) destroy(cause error) {
	b.ending.Do(func() {
		switch {
		case b.conn.OutOfMemory != nil && b.conn.OutOfMemory():
			// That may have cut a frame short, too.
			cause = errOutOfMemory
			if b.conn.WithinLimit != nil && b.conn.WithinLimit() {
				cause = errServerMemory
			}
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

// ask opens a request, whose answer is due at once.
func (b *Box) ask(message *channel.Request) (*request, error) {
	if err := b.Err(); err != nil {
		return nil, err
	}
	stream, err := b.session.Open(message)
	if err != nil {
		b.destroy(err)
		return nil, b.Err()
	}
	r := &request{box: b, stream: stream}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.due[r] = time.Now()
	return r, nil
}

// limit has the outer wall follow a call's limits, if it does.
func (b *Box) limit(limits receipt.Limits) error {
	if b.conn.Limit != nil {
		if err := b.conn.Limit(limits); err != nil {
			return fmt.Errorf("%w: setting its limits: %w", ErrFailed, err)
		}
	}
	return nil
}

// printable makes text from a box fit to stand in one line of an error.
func printable(text string) string {
	quoted := fmt.Sprintf("%.1000q", text)
	return quoted[1 : len(quoted)-1]
}
