package sandbox

import (
	"context"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

const (
	inMemory = 2 << 10 // of each stream; the rest is in a file without a name
	// How long a process waits before unread output is dropped.
	firstReaderPatience = time.Second      // for its first reader
	readerPatience      = 10 * time.Second // for one that has stopped, once the backlog is full
	// unreadPause follows each MiB that is dropped unread, so that a flood cannot keep the server busy.
	unreadPause = 5 * time.Millisecond
)

// heldOutput is a ring with the last bytes of one of a process's streams.
type heldOutput struct {
	folder   string
	takeDisk func(bytes int64) error
	hurry    <-chan struct{} // closed once no reader is to be waited for
	fileSize atomic.Int64

	mu       sync.Mutex
	changed  chan struct{} // closed at each change; nil if nobody waits
	capacity int64
	size     int64 // of all that was written
	head     []byte
	file     *os.File
	backlog  backlog
	readers  map[*OutputReader]time.Time // those that have missed nothing, with when each last moved
	expected time.Time                   // nothing is dropped before this time, unless a reader has come
	ended    bool
	err      error // why it can no longer be read
}

func (h *heldOutput) held() client.HeldOutput {
	h.mu.Lock()
	defer h.mu.Unlock()
	return client.HeldOutput{Offset: h.first(), Size: h.size}
}

func (h *heldOutput) first() int64 { return max(h.size-h.capacity, 0) }

// onDisk takes no lock, as takeDisk runs under that and may wait for a survey, which calls onDisk.
func (h *heldOutput) onDisk() int64 { return h.fileSize.Load() }

func (h *heldOutput) announce() {
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}

// await lets go of the lock until something changes, stop is closed or the alarm rings.
func (h *heldOutput) await(stop <-chan struct{}, alarm <-chan time.Time) (stopped bool) {
	if h.changed == nil {
		h.changed = make(chan struct{})
	}
	changed := h.changed
	h.mu.Unlock()
	defer h.mu.Lock()
	select {
	case <-changed:
	case <-alarm:
	case <-stop:
		return true
	}
	return false
}

// Write never fails. Where the disk has no more room, less is held.
func (h *heldOutput) Write(p []byte) (int, error) {
	h.mu.Lock()
	before := h.size
	for rest := p; len(rest) > 0; h.announce() {
		n := h.store(rest[:h.awaitRoom(int64(len(rest)))])
		rest, h.size = rest[n:], h.size+int64(n)
	}
	flood := len(h.readers) == 0 && h.first() > 0 && before>>20 != h.size>>20
	h.mu.Unlock()
	if flood {
		time.Sleep(unreadPause)
	}
	return len(p), nil
}

// awaitRoom returns how many of the wanted bytes can be written now. What they push out of the ring unread goes
// to the backlog. If that is full the process waits for the last reader, unless it has stopped or another would wait too.
func (h *heldOutput) awaitRoom(wanted int64) int64 {
	for {
		wanted = min(wanted, h.capacity)
		if time.Now().Before(h.expected) && h.size+wanted > h.capacity {
			if h.size < h.capacity {
				return h.capacity - h.size
			}
			if h.await(h.hurry, time.After(time.Until(h.expected))) {
				h.expected = time.Time{}
			}
			continue
		}
		othersWait := false
		for reader := range h.readers {
			if reader.offset == h.size {
				h.readers[reader] = time.Now() // it has had nothing to read
				othersWait = othersWait || reader.until < 0
			}
		}
		last, pushedOut := h.lastReader(), h.size+wanted-h.capacity
		if last == nil || last.offset >= pushedOut || h.setAside(pushedOut) {
			return wanted
		}
		patience := time.Until(h.readers[last].Add(readerPatience))
		if othersWait || patience <= 0 || h.await(h.hurry, time.After(patience)) {
			h.leave(last)
		}
	}
}

// lastReader returns the one that is furthest behind, or nil.
func (h *heldOutput) lastReader() (last *OutputReader) {
	for reader := range h.readers {
		if last == nil || reader.offset < last.offset {
			last = reader
		}
	}
	return last
}

// setAside copies the ring's bytes before an offset to the backlog, and reports whether there was room.
func (h *heldOutput) setAside(until int64) bool {
	b := &h.backlog
	if len(b.files) == 0 {
		b.from, b.to = h.first(), h.first()
	}
	if b.to >= until {
		return true
	}
	for buf := make([]byte, until-b.to); b.to < until; {
		n, err := h.readRing(buf[:until-b.to], b.to)
		if err != nil || h.takeDisk(int64(n)) != nil || !b.add(h.folder, buf[:n]) {
			return false
		}
	}
	return true
}

// leave stops keeping output for a reader.
func (h *heldOutput) leave(r *OutputReader) {
	delete(h.readers, r)
	h.trimBacklog()
}

func (h *heldOutput) trimBacklog() {
	if last := h.lastReader(); last != nil && last.offset < h.first() {
		h.backlog.dropBefore(last.offset)
	} else {
		h.backlog.dropBefore(h.size)
	}
}

// readRing gives bytes from one piece.
func (h *heldOutput) readRing(p []byte, offset int64) (int, error) {
	at, length := h.piece(offset)
	switch p = p[:min(int64(len(p)), length)]; {
	case h.err != nil:
		return 0, h.err
	case at < inMemory:
		return copy(p, h.head[at:]), nil
	}
	return h.file.ReadAt(p, at-inMemory)
}

// piece returns where an offset lies in the ring, and how many bytes follow it in the same place.
func (h *heldOutput) piece(offset int64) (at, length int64) {
	if at = offset % h.capacity; at < inMemory {
		return at, min(inMemory, h.capacity) - at
	}
	return at, h.capacity - at
}

// store writes as much of p as fits in one piece.
func (h *heldOutput) store(p []byte) int {
	at, length := h.piece(h.size)
	p, growing := p[:min(int64(len(p)), length)], h.size < h.capacity
	switch {
	case h.err != nil:
	case at < inMemory && growing:
		h.head = append(h.head, p...)
	case at < inMemory:
		copy(h.head[at:], p)
	case growing && h.grow(p) != nil:
		h.capacity = h.size
		return 0
	case !growing:
		if _, err := h.file.WriteAt(p, at-inMemory); err != nil {
			h.err = problem.Unavailable(err, "the process's output could not be written to the server's disk")
		}
	}
	return len(p)
}

func (h *heldOutput) grow(p []byte) (err error) {
	if err = h.takeDisk(int64(len(p))); err == nil && h.file == nil {
		h.file, err = workspace.Blobs(h.folder).Unlinked()
	}
	if err == nil {
		_, err = h.file.WriteAt(p, h.size-inMemory)
	}
	if err == nil {
		h.fileSize.Add(int64(len(p)))
	}
	return err
}

func (h *heldOutput) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended, h.takeDisk = true, nil
	h.announce()
}

// free gives the disk back.
func (h *heldOutput) free() {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.file.Close() // it may be nil
	h.err = errNoProcess
	h.backlog.dropBefore(h.size)
	h.announce()
}

// An OutputReader reads one of a process's streams. Until it is closed, what it has not read is kept for it.
type OutputReader struct {
	Offset int64 // of its first byte

	from   *heldOutput
	stop   <-chan struct{}
	offset int64
	until  int64 // where it ends; negative if that is with the stream
}

// Where an OutputQuery can begin, besides at an offset.
const (
	FromFirstHeld int64 = -1
	FromNow       int64 = -2
)

// OutputQuery selects output of a process.
type OutputQuery struct {
	Stream string // client.EventStdout or client.EventStderr
	Offset int64
	Follow bool // wait for more, until the process ends
}

func (h *heldOutput) open(ctx context.Context, query OutputQuery) (*OutputReader, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := &OutputReader{from: h, stop: ctx.Done(), offset: query.Offset, until: h.size}
	switch {
	case h.err != nil:
		return nil, h.err
	case r.offset == FromFirstHeld:
		r.offset = h.first()
	case r.offset == FromNow:
		r.offset = h.size
	case r.offset > h.size:
		return nil, problem.Invalid("offset %d is past the %d bytes that the process has written to %s", r.offset, h.size, query.Stream)
	case r.offset < h.first():
		return nil, h.dropped()
	}
	if r.Offset = r.offset; query.Follow {
		r.until = -1
	}
	if h.readers == nil {
		h.readers = map[*OutputReader]time.Time{}
	}
	h.readers[r], h.expected = time.Now(), time.Time{}
	h.announce()
	return r, nil
}

func (h *heldOutput) dropped() error {
	return problem.Conflict(nil, "that output is no longer held: the server has the last %d bytes, from offset %d", h.capacity, h.first())
}

// Read fails if the next byte has been dropped, so that no output is missed in silence.
func (r *OutputReader) Read(p []byte) (n int, err error) {
	h := r.from
	h.mu.Lock()
	defer h.mu.Unlock()
	for r.until < 0 && r.offset == h.size && !h.ended && h.err == nil {
		if h.await(r.stop, nil) {
			return 0, context.Canceled
		}
	}
	end := h.size
	if r.until >= 0 {
		end = r.until
	}
	_, kept := h.readers[r]
	switch p = p[:min(int64(len(p)), end-r.offset)]; {
	case r.offset == end:
		return 0, io.EOF
	case h.err != nil:
		return 0, h.err
	case r.offset >= h.first():
		n, err = h.readRing(p, r.offset)
	case kept:
		n, err = h.backlog.read(p, r.offset)
	default:
		return 0, h.dropped()
	}
	r.offset, h.readers[r] = r.offset+int64(n), time.Now()
	h.trimBacklog()
	h.announce()
	return n, err
}

// Close lets the process drop what is unread.
func (r *OutputReader) Close() error {
	r.from.mu.Lock()
	defer r.from.mu.Unlock()
	r.from.leave(r)
	r.from.announce()
	return nil
}

func (h *heldOutput) hasReader() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.readers) > 0
}
