package client

import (
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// A ProcessRequest starts a process in a memory sandbox. Give Argv or Command.
type ProcessRequest struct {
	Argv    []string          `json:"argv,omitempty"`    // a program and its arguments, which no shell reads
	Command string            `json:"command,omitempty"` // a line for bash
	Cwd     string            `json:"cwd,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	// TimeoutSeconds ends it with all that it started. The default is the most that the sandbox and the server allow.
	TimeoutSeconds float64   `json:"timeout_seconds,omitempty"`
	Terminal       *Terminal `json:"terminal,omitempty"`    // with one, all output is stdout
	CloseStdin     bool      `json:"close_stdin,omitempty"` // it is to be sent no input
	Followed       bool      `json:"followed,omitempty"`    // a reader is on its way, so it is waited for ten seconds, not one
	Nonce          string    `json:"nonce,omitempty"`
}

// Terminal is a terminal's size, in characters.
type Terminal struct {
	Cols int `json:"cols"`
	Rows int `json:"rows"`
}

// StatusRunning is the status of a process that has not ended.
const StatusRunning Status = "running"

// Process describes one that runs, or has ended lately.
type Process struct {
	ID     string `json:"id"`
	PID    int    `json:"pid"`
	Status Status `json:"status"`
	// Command is for people to read: Argv is quoted as for a shell, and a long one is cut.
	Command   string    `json:"command"`
	Terminal  bool      `json:"terminal,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// Output says what the server holds of "stdout" and "stderr".
	Output map[string]HeldOutput `json:"output"`

	// The rest come with its end, and the receipt covers them.

	ExitCode *int              `json:"exit_code,omitempty"`
	Signal   int               `json:"signal,omitempty"`
	LimitHit string            `json:"limit_hit,omitempty"`
	Reason   string            `json:"reason,omitempty"`  // why the server ended it, if not for a limit
	Network  []Contact         `json:"network,omitempty"` // as in its receipt
	Receipt  *receipt.Envelope `json:"receipt,omitempty"`
	// OutputLeftOpen says that a child still held stdout or stderr. What that writes later is dropped.
	OutputLeftOpen bool `json:"output_left_open,omitempty"`
}

// HeldOutput is the part of a stream that can still be read.
type HeldOutput struct {
	Offset int64 `json:"offset"` // of the first byte that is held
	Size   int64 `json:"size"`   // all that was written so far
}

// ProcessList has a sandbox's processes, oldest first, without their receipts.
type ProcessList struct {
	Processes []Process `json:"processes"`
}

// SignalRequest names a signal, such as "TERM", "SIGINT" or "9".
type SignalRequest struct {
	Signal string `json:"signal"`
}

// HeaderOffset comes with a process's output, and gives the offset of its first byte.
const HeaderOffset = "Sealbox-Offset"

// EventChange is the event of a watched folder, whose data is a FileChange. EventStarted comes before any.
const EventChange = "change"

// FileChange is a change in a watched folder.
type FileChange struct {
	Type string `json:"type"`
	Path string `json:"path"`
}

// The types of change.
const (
	ChangeCreate = "create"
	ChangeWrite  = "write"
	ChangeChmod  = "chmod"
	ChangeRemove = "remove"
	ChangeRename = "rename" // the API moved it away; its new path is a ChangeCreate
)
