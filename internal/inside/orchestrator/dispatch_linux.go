package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/timerslack"
)

// serve reads the server's requests. This is all that a box can be asked:
// Setup once and first, then the cases of dispatch.
func serve(end *channel.End) error {
	var first channel.SandboxIn
	if err := end.Receive(&first); err != nil {
		return refuse(end, err)
	}
	if first.GetSetup() == nil {
		return refuse(end, fmt.Errorf("%w: the first request is not Setup", channel.ErrViolation))
	}
	answer := &request{end: end, number: first.Request}
	b, ready, err := setUp(first.GetSetup())
	if err != nil {
		answer.fail(err)
		return err
	}
	answer.send(&channel.SandboxOut{Body: &channel.SandboxOut_Ready{Ready: ready}})
	timerslack.Widen() // only now, as the zygotes would inherit it

	d := &dispatcher{end: end, box: b, sandboxes: map[uint64]*sandbox{}, requests: map[uint64]*request{}}
	for {
		in := new(channel.SandboxIn)
		err := end.Receive(in)
		if err == nil {
			err = d.dispatch(in)
		}
		if err != nil {
			return refuse(end, err)
		}
	}
}

// refuse tells the server of a bad frame, under request number 0, before the box ends.
func refuse(end *channel.End, err error) error {
	if errors.Is(err, channel.ErrViolation) {
		(&request{end: end}).fail(err)
	}
	return err
}

type dispatcher struct {
	end       *channel.End
	box       *box
	sandboxes map[uint64]*sandbox // the reader's alone

	mu       sync.Mutex
	requests map[uint64]*request
}

func (d *dispatcher) dispatch(in *channel.SandboxIn) error {
	switch body := in.Body.(type) {
	case *channel.SandboxIn_Open:
		if d.sandboxes[body.Open.Sandbox] != nil {
			return fmt.Errorf("%w: a sandbox was opened twice", channel.ErrViolation)
		}
		d.sandboxes[body.Open.Sandbox] = &sandbox{box: d.box, spec: body.Open}
	case *channel.SandboxIn_Write:
		return d.start(in.Request, body.Write.Sandbox, func(s *sandbox, r *request) error { return s.write(r, body.Write) })
	case *channel.SandboxIn_Save:
		return d.start(in.Request, body.Save.Sandbox, func(s *sandbox, r *request) error { return s.save(r, body.Save) })
	case *channel.SandboxIn_Exec:
		id := body.Exec.Sandbox
		err := d.start(in.Request, id, func(s *sandbox, r *request) error { return s.exec(r, body.Exec) })
		if err == nil && d.sandboxes[id].oneShot() {
			delete(d.sandboxes, id)
		}
		return err
	case *channel.SandboxIn_Chunk, *channel.SandboxIn_Change:
		if r := d.find(in.Request); r != nil {
			r.deliver(in)
		}
	case *channel.SandboxIn_Cancel:
		if r := d.find(in.Request); r != nil {
			r.cancel()
		}
	case *channel.SandboxIn_Close:
		if s := d.sandboxes[body.Close.Sandbox]; s != nil {
			delete(d.sandboxes, body.Close.Sandbox)
			go s.close()
		}
	default:
		return fmt.Errorf("%w: %T is not permitted after Setup", channel.ErrViolation, body)
	}
	return nil
}

// start runs a request on a goroutine of its own.
func (d *dispatcher) start(number, id uint64, work func(*sandbox, *request) error) error {
	s := d.sandboxes[id]
	if s == nil || d.find(number) != nil {
		return fmt.Errorf("%w: a request repeats a number or names no open sandbox", channel.ErrViolation)
	}
	r := &request{end: d.end, number: number, parts: make(chan *channel.SandboxIn, 16)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	d.mu.Lock()
	d.requests[number] = r
	d.mu.Unlock()
	go func() {
		s.serve(r, work)
		d.mu.Lock()
		delete(d.requests, number)
		d.mu.Unlock()
	}()
	return nil
}

func (d *dispatcher) find(number uint64) *request {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.requests[number]
}
