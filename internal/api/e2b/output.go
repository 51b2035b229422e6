package e2b

import (
	"bytes"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

const (
	lineTime    = 200 * time.Millisecond // for which a part of a line waits for the rest
	longestHeld = 16 << 10
)

// wholeLines passes on a cell's events, but holds back output that ends within a line. One
// print makes several writes, and E2B's users take each message for what one print has written.
type wholeLines struct {
	send func(engine.Event)

	mu    sync.Mutex
	held  engine.Event
	timer *time.Timer
}

func (w *wholeLines) take(event engine.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if event.Type != w.held.Type {
		w.sendHeld()
	}
	isOutput := event.Type == client.EventStdout || event.Type == client.EventStderr
	switch endsLine := bytes.HasSuffix(event.Data, []byte("\n")); {
	case w.timer != nil:
		if w.held.Data = append(w.held.Data, event.Data...); endsLine || len(w.held.Data) > longestHeld {
			w.sendHeld()
		}
	case isOutput && !endsLine && len(event.Data) <= longestHeld:
		w.held, w.timer = event, time.AfterFunc(lineTime, w.flush)
		w.held.Data = bytes.Clone(event.Data)
	default:
		w.send(event)
	}
}

func (w *wholeLines) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sendHeld()
}

func (w *wholeLines) sendHeld() {
	if w.timer != nil {
		w.timer.Stop()
		w.send(w.held)
		w.held, w.timer = engine.Event{}, nil
	}
}
