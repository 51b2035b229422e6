package box

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// The errors of a box and its sandboxes wrap one of these.
var (
	ErrViolation  = channel.ErrViolation                  // a bad frame; the box is destroyed
	ErrDead       = errors.New("the box has ended")       // for any other reason
	ErrFailed     = errors.New("the box could not do it") // the box lives; close the sandbox
	ErrNoSpace    = errors.New("the workspace is full")
	ErrBadPath    = errors.New("the path cannot be used")
	ErrNoProcess  = errors.New("the sandbox is at its limit of processes")
	ErrBadCommand = errors.New("the command is empty, too large, or has a NUL byte")
	ErrStateLost  = errors.New("the interpreter has died") // see Call.KeepState; nothing ran
	// ErrNewInterpreter is an ErrStateLost after which the sandbox's processes go on, beside a new interpreter.
	ErrNewInterpreter = fmt.Errorf("%w, and there is a new one", ErrStateLost)
	ErrCallEnded      = errors.New("the call has ended") // see Sandbox.SetBeside; nothing was done
)

// Options say what a box is to hold.
type Options struct {
	Environment *environment.Environment
	Libraries   []string       // modules for guest.ZygoteLibraries to import
	Standard    []string       // and for guest.ZygoteStandard
	Warm        int            // one-shot sandboxes that each zygote keeps forked ahead
	Limits      receipt.Limits // the usual limits, which those are made with
	CacheDir    string         // keeps the guest package's bytecode; may be empty
}

// Spec describes a sandbox. Here and in a Call, the limits have their defaults filled in.
type Spec struct {
	State    receipt.State
	Limits   receipt.Limits
	Rollback bool
	Zygote   guest.Zygote // the one to fork from, if it is ready
	UserHome bool         // see channel.UserDir
	Network  Network      // nil for no way out
}

// Call is one execution.
type Call struct {
	Payload []byte // from guest.Call.Encode
	Limits  receipt.Limits
	// KeepState makes Exec fail with ErrStateLost, having run nothing, if a
	// memory sandbox has no interpreter alive. Without it one is started.
	KeepState bool
	// Dialogue, if set, lets the server answer what the guest asks in its report.
	Dialogue *Dialogue
	// Sent, if set, is called once requests can be made beside the call.
	Sent func()
}

// A ChangeSink takes the changes to a sandbox's files. It runs on the goroutine
// of its request, and a slow one holds up only that request.
type ChangeSink interface {
	// Change is given what differs from what the server last wrote or was sent:
	// removals first, and a folder before what it holds. For a change that has
	// content it returns where the Size bytes go, which is closed after them or
	// when the request fails. An error fails the request and spares the box.
	Change(workspace.Change) (io.WriteCloser, error)
}

// A Sink takes all that a call produces, on the same terms.
type Sink interface {
	ChangeSink
	Stdout([]byte)
	Stderr([]byte)
	Report([]byte) // for a guest.Reader; at most channel.MaxReport bytes, and a Dialogue's
}

// Stop is why a call was ended from outside.
type Stop = channel.Stop

// The reasons to stop a call.
const (
	NotStopped       = channel.Stop_STOP_NONE
	StopTimeout      = channel.Stop_STOP_TIMEOUT
	StopCPU          = channel.Stop_STOP_CPU
	StopMemory       = channel.Stop_STOP_MEMORY
	StopServerMemory = channel.Stop_STOP_SERVER_MEMORY
	StopToolWait     = channel.Stop_STOP_TOOL_WAIT
	StopCancel       = channel.Stop_STOP_CANCEL
)

// Outcome is what was observed of a call from outside the guest. A cell that
// ends with its interpreter alive has neither an exit code nor a signal.
type Outcome struct {
	ExitCode *int
	Signal   int
	Stop     Stop

	Wall, CPU       time.Duration
	PeakMemoryBytes int64

	StdoutTotal, StderrTotal, ReportTotal int64 // written, kept or not

	StateLost      bool // a memory sandbox's interpreter died in this call
	NewInterpreter bool // it died, and the processes go on beside a new one
	RolledBack     bool // it died, and its standby took over
	ProcessesHit   bool
	BytesHit       bool // the workspace is full
	EntriesHit     bool
	OutputLeftOpen bool // a process's child still holds its output
}
