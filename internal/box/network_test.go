package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// asker is a box that has the key, and opens whatever streams a test tells it to.
type asker struct {
	liar
	session chan *channel.Session
}

func (a asker) Start(context.Context, *environment.Environment) (*Conn, error) {
	ours, theirs := net.Pipe()
	go func() {
		session := channel.NewSession(testkit.Must(channel.Accept(theirs, theirs)), channel.Box)
		a.session <- session
		_ = session.Run(func(stream *channel.Stream) error {
			answer := &channel.Frame{Body: &channel.Frame_Done{Done: &channel.Empty{}}}
			if stream.Request.GetSetup() != nil {
				answer.Body = &channel.Frame_Ready{Ready: &channel.Ready{}}
			}
			go stream.Answer(answer) //nolint:errcheck // the test has ended
			return nil
		})
	}()
	return &Conn{Stream: ours}, nil
}

// parrot is a way out that says what it was asked.
type parrot struct{}

func (parrot) Listeners() []netip.AddrPort {
	return []netip.AddrPort{netip.MustParseAddrPort("127.77.0.1:80")}
}
func (parrot) Authority() string                       { return "" }
func (parrot) Answer(query []byte) []byte              { return query }
func (parrot) Carry(at netip.AddrPort, guest net.Conn) { fmt.Fprint(guest, at) }

func TestABoxIsGivenOnlyTheWayOutThatWasGranted(t *testing.T) {
	inside := asker{session: make(chan *channel.Session, 1)}
	b := testkit.Must(Start(t.Context(), inside, Options{Environment: &environment.Environment{}}))
	defer b.Close()
	session := <-inside.session
	with, without, closed := b.Open(Spec{Network: parrot{}}), b.Open(Spec{}), b.Open(Spec{Network: parrot{}})
	for _, s := range []*Sandbox{with, without, closed} {
		testkit.Check(t, s.Write(t.Context(), nil, nil))
	}
	closed.Close()
	dial := func(s *Sandbox, listener uint32) *channel.Request {
		return &channel.Request{Sandbox: s.id, Kind: &channel.Request_Dial{Dial: &channel.Outbound{Listener: listener}}}
	}
	lookUp := func(s *Sandbox, query []byte) *channel.Request {
		return &channel.Request{Sandbox: s.id, Kind: &channel.Request_Lookup{Lookup: &channel.Lookup{Query: query}}}
	}
	for request, want := range map[*channel.Request]string{
		dial(with, 0): "127.77.0.1:80", dial(with, 1): "", dial(with, 1<<31): "", dial(without, 0): "", dial(closed, 0): "", dial(&Sandbox{id: 99}, 0): "",
		lookUp(with, []byte("q")): "q", lookUp(without, []byte("q")): "", lookUp(with, make([]byte, channel.MaxQuery+1)): "",
	} {
		stream := testkit.Must(session.Open(request))
		stream.Flush()
		if got := testkit.Must(stream.Receive()).GetData(); string(got) != want {
			t.Errorf("%.80v: got %.20q, want %q", request, got, want)
		}
	}
}

func TestAConnectionThatIsBrokenOffHasNoGoodEnd(t *testing.T) {
	inside := asker{session: make(chan *channel.Session, 1)}
	b := testkit.Must(Start(t.Context(), inside, Options{Environment: &environment.Environment{}}))
	defer b.Close()
	session, ends := <-inside.session, make(chan error)
	s := b.Open(Spec{Network: reader{ends: ends}})
	testkit.Check(t, s.Write(t.Context(), nil, nil))
	for want, end := range map[error]func(*channel.Stream){nil: func(s *channel.Stream) { _ = sender{s}.CloseWrite() }, errBrokenOff: (*channel.Stream).Cancel} {
		end(testkit.Must(session.Open(&channel.Request{Sandbox: s.id, Kind: &channel.Request_Dial{Dial: &channel.Outbound{}}})))
		if got := <-ends; !errors.Is(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

// reader is a way out that says how each connection ended.
type reader struct {
	parrot
	ends chan error
}

func (r reader) Carry(_ netip.AddrPort, guest net.Conn) {
	_, err := io.ReadAll(guest)
	r.ends <- err
}
