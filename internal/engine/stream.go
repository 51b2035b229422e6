package engine

import (
	"context"
	"sync"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
)

// Event is something that a running call did. Only the result is signed.
type Event struct {
	Type    string        // client.EventStarted, EventStdout, EventStderr or EventDisplay
	ID      string        // the execution's
	Data    []byte        // of stdout or stderr; a UTF-8 character is never split over two events
	Display client.Bundle // neither this nor Data may be changed

	ToolCall client.ToolCall // of a client.EventToolCall
}

// maxPending bounds the order kept for a slow reader. Past it, what follows is
// still delivered whole, but stdout comes before stderr.
const maxPending = 1024

// A feed passes events from a running call to a caller who may be slow. It
// holds views of the output that the result keeps anyway, not copies.
type feed struct {
	wake chan struct{}

	mu      sync.Mutex
	id      string
	pending []Event   // an output's Data is its whole stream so far
	latest  [2][]byte // stdout and stderr
	ended   bool
}

var streamEvents = [2]string{client.EventStdout, client.EventStderr}

// streamed runs a call on another goroutine, and delivers its events on this one.
func (e *Engine) streamed(ctx context.Context, call *Call) (result *client.Result, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // Events may panic to abort a reply
	f := &feed{wake: make(chan struct{}, 1)}
	go func() {
		result, err = e.dispatch(ctx, call, f)
		f.change(func() { f.ended = true })
	}()
	f.deliver(call.Events)
	return result, err
}

func (f *feed) change(apply func()) {
	if f == nil {
		return
	}
	f.mu.Lock()
	apply()
	f.mu.Unlock()
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *feed) started(id string) {
	f.change(func() { f.id, f.pending = id, append(f.pending, Event{Type: client.EventStarted}) })
}

func (f *feed) display(bundle client.Bundle) {
	f.change(func() { f.pending = append(f.pending, Event{Type: client.EventDisplay, Display: bundle}) })
}

// output notes that a stream has grown to all.
func (f *feed) output(stream int, all []byte) {
	f.change(func() {
		f.latest[stream] = all
		if last := len(f.pending) - 1; last >= 0 && f.pending[last].Type == streamEvents[stream] {
			f.pending[last].Data = all
		} else if len(f.pending) < maxPending {
			f.pending = append(f.pending, Event{Type: streamEvents[stream], Data: all})
		}
	})
}

// replay sends the events of a result that was made earlier.
func (f *feed) replay(result *client.Result) {
	if f == nil {
		return
	}
	stdout, stderr := result.Output()
	f.started(result.ID)
	f.output(0, stdout)
	f.output(1, stderr)
	for _, bundle := range result.Displays {
		f.display(bundle)
	}
}

func (f *feed) deliver(to func(Event)) {
	sent := map[string]int{}
	for ended := false; !ended; {
		<-f.wake
		f.mu.Lock()
		events, latest, id := f.pending, f.latest, f.id
		f.pending, ended = nil, f.ended
		f.mu.Unlock()

		ordered := len(events)
		for stream, all := range latest {
			events = append(events, Event{Type: streamEvents[stream], Data: all})
		}
		for i, event := range events {
			event.ID = id
			if event.Type != client.EventStdout && event.Type != client.EventStderr {
				to(event)
				continue
			}
			data := event.Data[sent[event.Type]:]
			if !ended || i < ordered {
				data = wholeCharacters(data)
			}
			sent[event.Type] += len(data)
			for len(data) > 0 {
				event.Data = data
				if len(data) > maxEvent {
					event.Data = wholeCharacters(data[:maxEvent])
				}
				data = data[len(event.Data):]
				to(event)
			}
		}
	}
}

const maxEvent = 64 << 10 // bytes of output

// wholeCharacters drops the start of a character whose end has yet to come.
func wholeCharacters(data []byte) []byte {
	for i := len(data) - 1; i >= max(len(data)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				return data[:i]
			}
			break
		}
	}
	return data
}
