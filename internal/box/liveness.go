package box

import (
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

const (
	// A box that owes an answer is stuck once it has been silent at so many checks in a row.
	checkEvery   = time.Second
	silentChecks = 12
	// A box that answers pings may be this many checks late with a request.
	lateChecks = 120
)

// expect notes that a request's answer is due after so long.
func (b *Box) expect(r *request, after time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, waiting := b.due[r]; waiting {
		b.due[r] = time.Now().Add(after)
	}
}

func (b *Box) forget(r *request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.due, r)
}

// watch destroys a box that is stuck. One that is only slow still answers pings,
// and none is judged for the sake of a guest that is within its time.
func (b *Box) watch() {
	for silent := 0; ; {
		interval := time.Duration(b.checkEvery.Load())
		select {
		case <-b.done:
			return
		case <-time.After(interval):
		}
		waiting, late := b.lateness()
		if silent++; b.session.Heard() || !waiting {
			silent = 0
		}
		switch {
		case late > 0 && silent >= silentChecks:
			b.destroy(channel.Violation("the box fell silent"))
		case late > lateChecks*interval:
			b.destroy(channel.Violation("the box did not answer a request"))
		case silent == 1:
			go b.session.Ping()
		}
	}
}

// lateness reports whether any request is waiting, and how long the earliest has been due.
func (b *Box) lateness() (waiting bool, late time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, due := range b.due {
		late = max(late, time.Since(due))
	}
	return len(b.due) > 0, late
}

// excuse stops a request's clock until resume is called.
func (b *Box) excuse(r *request) (resume func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	due := b.due[r]
	delete(b.due, r)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.due[r] = time.Now().Add(max(time.Until(due), 0))
	}
}
