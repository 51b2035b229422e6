package egress

import (
	"io"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// bufferBytes is for one direction of a connection.
const bufferBytes = channel.ConnectWindow / 2

// bufferPool is an httputil.BufferPool.
type bufferPool struct{ pool sync.Pool }

var buffers = bufferPool{sync.Pool{New: func() any { return new([bufferBytes]byte) }}}

func (p *bufferPool) Get() []byte       { return p.pool.Get().(*[bufferBytes]byte)[:] }
func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[bufferBytes]byte)(buffer)) }

func copyBytes(to io.Writer, from io.Reader) (int64, error) {
	buffer := buffers.Get()
	defer buffers.Put(buffer)
	return io.CopyBuffer(to, from, buffer)
}
