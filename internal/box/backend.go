package box

import (
	"context"
	"io"
	"net"

	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A Backend makes a box's outer wall, starts the orchestrator inside it and
// returns the byte stream to it.
type Backend interface {
	Name() string
	Shape() Shape
	// Start's context bounds the start, not the life of the box.
	Start(ctx context.Context, env *environment.Environment) (*Conn, error)
	// Close releases what the backend holds, once its boxes are closed.
	Close() error
}

// Shape says how a backend's boxes may be shared.
type Shape struct {
	Capacity  int  // sandboxes open at once in one box
	OneOwner  bool // all of a box's sandboxes must have the same tenant and subject
	SingleUse bool // a box serves one sandbox, ever
	NoNetwork bool // a sandbox has no loopback of its own, and so no ports and no way out
	Elsewhere bool // a box takes none of the server's machine
	// Memory is what a box's sandboxes can hold together, if that is not the machine's.
	Memory int64
}

// Conn is a started box, as its backend hands it over.
type Conn struct {
	// Stream reaches the orchestrator. Closing it destroys the box, and
	// returns once nothing of the box is left.
	Stream io.ReadWriteCloser

	Walls    []string // for the orchestrator to put around each guest: channel.Wall*
	GuestUID uint32   // in the box's user namespace: 0 where only one uid is mapped
	Seccomp  []byte   // the guest's program, if Walls has channel.WallSeccomp

	// Protections are those of the outer wall that the backend probed.
	Protections []string

	// The rest may be nil.

	// Limit sets the outer wall's bounds for a call, in a box of capacity 1.
	Limit func(receipt.Limits) error
	// OutOfMemory reports whether the outer wall killed the box for its memory.
	OutOfMemory func() bool
	// WithinLimit then reports whether that was for the machine's sake, and not for a limit of its own.
	WithinLimit func() bool
	// ShareCPU takes the fields of a CPUShare.
	ShareCPU func(weight, most, mostOfAll float64) error
	// Crashed reports whether a kernel that the box had to itself has died, which a guest can bring about.
	Crashed func() bool
	// TakeSocket returns a guest's connection that the box has handed over, or nil: see channel.Outbound.
	TakeSocket func(number uint64) *net.TCPConn
	// Explain adds what the backend knows to the error of a box that died.
	Explain func(error) error
}
