package box

import (
	"context"
	"io"
	"syscall"
)

// Command describes a process for a memory sandbox. It runs beside the
// interpreter, behind the same walls and within the same limits, and ends with it.
type Command struct {
	Argv      []string
	Variables map[string]string // over the environment's own
	Cwd       string            // an absolute path; ErrBadPath if it is no folder
	Stdin     bool              // without it, stdin is empty
	// Limits has the process's own Timeout, which ends its whole session, and OutputBytes.
	Limits Limits
	// KeepState is as for a Call.
	KeepState bool
}

// A Process is a command that has started. Its streams are flow-controlled: it
// waits for whoever reads them, and holds up nothing else. Both must be read to their end.
type Process struct {
	PID            int            // as the sandbox knows it
	Stdin          io.WriteCloser // nil unless the Command asked for it
	Stdout, Stderr io.Reader      // each ends soon after the process, even if a child still holds it
}

// Start runs a command, and an interpreter first if there is none. It is a
// request like any other, but what it returns may be used beside later ones.
func (s *Sandbox) Start(context.Context, Command) (*Process, error) { return nil, ErrFailed }

// Signal signals the process's group. It does nothing once the process has ended.
func (p *Process) Signal(syscall.Signal) error { return ErrFailed }

// Wait returns how the process ended, and the totals of its output.
func (p *Process) Wait() (Outcome, error) { return Outcome{}, ErrFailed }
