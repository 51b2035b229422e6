package orchestrator

import (
	"errors"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/timerslack"
)

// serve answers the server's requests until the channel ends.
func serve(end *channel.End) error {
	session := channel.NewSession(end, channel.Box)
	b := &box{session: session, sandboxes: map[uint64]*sandbox{}}
	err := session.Run(func(stream *channel.Stream) error { return b.dispatch(request{stream}) })
	if errors.Is(err, channel.ErrViolation) {
		session.Refuse(err)
	}
	return err
}

// dispatch gives each request a goroutine. The channel has already held it to its rules.
func (b *box) dispatch(r request) error {
	switch kind := r.Request.Kind.(type) {
	case *channel.Request_Setup:
		go b.answerSetup(r)
		return nil
	case *channel.Request_Measure:
		go b.measure(r)
		return nil
	case *channel.Request_Restrain:
		go b.restrain(r, kind.Restrain)
		return nil
	case *channel.Request_Connect:
		go b.connect(r, kind.Connect)
		return nil
	case *channel.Request_Signal:
		go b.signal(r, kind.Signal)
		return nil
	}
	id := r.Request.Sandbox
	s := b.sandboxes[id]
	if (s == nil) != (r.Request.Create.GetLimits() != nil) {
		return channel.Violation("a sandbox is unknown, has no limits, or was made twice")
	}
	if s == nil {
		s = &sandbox{box: b, id: id, spec: r.Request.Create}
		b.open.Store(id, s)
		b.sandboxes[id] = s
	}
	if r.Request.Beside {
		return s.loan.dispatch(s, r)
	}
	switch r.Request.Kind.(type) {
	case *channel.Request_Write:
		go s.serve(r, s.write)
	case *channel.Request_Save:
		go s.serve(r, s.save)
	case *channel.Request_Start:
		go s.serve(r, s.start)
	case *channel.Request_Freeze:
		go s.serve(r, s.freeze)
	case *channel.Request_Exec:
		if s.oneShot() {
			delete(b.sandboxes, id)
		}
		lent := newLoan()
		s.loan = lent
		go func() {
			defer lent.end()
			s.serve(r, func(r request) error { return s.exec(r, lent) })
		}()
	case *channel.Request_Close:
		delete(b.sandboxes, id)
		go s.close(r)
	}
	return nil
}

func (b *box) answerSetup(r request) {
	ready, err := b.setUp(r)
	if err != nil {
		r.fail(err)
		die(err)
	}
	if err := r.Answer(&channel.Frame{Body: &channel.Frame_Ready{Ready: ready}}); err != nil {
		die(err)
	}
	timerslack.Widen() // only now, as the zygotes would inherit it
}
