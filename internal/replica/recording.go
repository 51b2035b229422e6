package replica

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/memory"
)

// inMemory is how much of a body is recorded before the rest goes to a file.
const inMemory = 1 << 20

// A recording is a request's body that can be read again from its start, since
// a door may have to parse it to learn which sandbox is meant.
type recording struct {
	source  io.Reader
	account *memory.Account

	mu       sync.Mutex
	head     []byte
	tail     *os.File
	tailSize int64
	ended    bool // source is at its end
	little   bool // what would go to a file is not recorded
	broken   bool // something that was read is not recorded
}

func (r *recording) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = errors.Is(err, io.EOF)
	if n > 0 && !r.broken {
		r.broken = !r.record(p[:n])
	}
	return n, err
}

// Close leaves the source open: the server closes it after forwarding.
func (r *recording) Close() error { return nil }

func (r *recording) record(data []byte) bool {
	if r.tail == nil && len(r.head)+len(data) <= inMemory && r.account.TakeNow(memory.Body, 2*int64(len(data))) == nil {
		r.head = append(r.head, data...)
		return true
	}
	if r.little {
		return false
	}
	if r.tail == nil {
		file, err := os.CreateTemp("", "sealbox-body-")
		if err != nil {
			return false
		}
		_ = os.Remove(file.Name()) // the descriptor is all that is needed
		r.tail = file
	}
	n, err := r.tail.Write(data)
	r.tailSize += int64(n)
	return err == nil
}

// keepLittle spares a large upload its copy, once it is known to be served here.
func (r *recording) keepLittle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.little = true
}

func (r *recording) whole() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.broken
}

// replay returns the whole body, taking what is yet unread from rest.
func (r *recording) replay(rest io.Reader) (body io.Reader, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	parts := []io.Reader{bytes.NewReader(r.head)}
	if r.tail != nil {
		parts = append(parts, io.NewSectionReader(r.tail, 0, r.tailSize))
	}
	if !r.ended {
		parts = append(parts, rest)
	}
	return io.MultiReader(parts...), !r.broken
}

func (r *recording) discard() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broken = true
	if r.tail != nil {
		r.tail.Close()
	}
}
