package client

import (
	"encoding/json"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// The types that a receipt covers are defined beside it.
type (
	// Result is the answer to an execution.
	Result = receipt.Result
	// Status says how a call ended.
	Status = receipt.Status
	// State says what a sandbox keeps between calls.
	State = receipt.State
	// Limits bound a call or a sandbox. Zero means the default.
	Limits = receipt.Limits
	// Bundle is one value in several forms, by MIME type.
	Bundle = receipt.Bundle
	// Exception is an uncaught exception.
	Exception = receipt.Exception
	// OutputFile is a file that a call made or changed.
	OutputFile = receipt.OutputFile
	// NotKept names something that a call wrote and its sandbox does not keep.
	NotKept = receipt.NotKept
	// LostVariable names one that could not be saved or loaded.
	LostVariable = receipt.LostVariable
	// Part is a stretch of a call's output, or one of its displays.
	Part = receipt.Part
	// Truncation says how much of an output was kept.
	Truncation = receipt.Truncation
	// Usage is what a call consumed.
	Usage = receipt.Usage
	// Network is a way out.
	Network = receipt.Network
	// Contact is a host that a sandbox has reached, or was refused.
	Contact = receipt.Contact
)

// The statuses and the states.
const (
	StatusOK          = receipt.StatusOK
	StatusError       = receipt.StatusError
	StatusExited      = receipt.StatusExited
	StatusTimeout     = receipt.StatusTimeout
	StatusOutOfMemory = receipt.StatusOutOfMemory
	StatusKilled      = receipt.StatusKilled
	StatusCancelled   = receipt.StatusCancelled

	StateNone      = receipt.StateNone
	StateFiles     = receipt.StateFiles
	StateVariables = receipt.StateVariables
	StateMemory    = receipt.StateMemory
)

// LimitServerMemory is the LimitHit of a call that was killed because the machine was short of memory, and not its sandbox.
const LimitServerMemory = "server_memory"

// The languages.
const (
	Python = "python"
	Bash   = "bash"
	// These need an environment with Node.js.
	JavaScript = "javascript"
	TypeScript = "typescript"
)

// A Request asks for one execution. Only the code is required. Of a field and
// its Base64 twin, at most one may be set.
type Request struct {
	Code        string `json:"code"`
	CodeBase64  []byte `json:"code_base64,omitempty"` // for a script that is not UTF-8 and has a coding line
	Filename    string `json:"filename,omitempty"`    // the script's name in tracebacks, __file__ and sys.argv[0]
	Language    string `json:"language,omitempty"`
	Environment string `json:"environment,omitempty"`

	Args        []string          `json:"args,omitempty"` // sys.argv[1:]
	Stdin       string            `json:"stdin,omitempty"`
	StdinBase64 []byte            `json:"stdin_base64,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	Files       []InputFile       `json:"files,omitempty"`
	Cwd         string            `json:"cwd,omitempty"`    // the working folder of this call
	Network     Network           `json:"network,omitzero"` // of a one-shot

	Tools []Tool `json:"tools,omitempty"` // only in a streamed call

	Nonce        string `json:"nonce,omitempty"`
	InlineFiles  *bool  `json:"inline_files,omitempty"` // nil means true
	IfGeneration *int64 `json:"if_generation,omitempty"`
	Limits       Limits `json:"limits,omitzero"`
}

// CodeBytes returns the code, from whichever twin holds it.
func (r *Request) CodeBytes() []byte { return either(r.Code, r.CodeBase64) }

// StdinBytes returns stdin, from whichever twin holds it.
func (r *Request) StdinBytes() []byte { return either(r.Stdin, r.StdinBase64) }

// InputFile is written to the workspace before the code runs.
type InputFile struct {
	Path          string `json:"path"`
	Content       string `json:"content,omitempty"`
	ContentBase64 []byte `json:"content_base64,omitempty"`
}

// Bytes returns the content, from whichever twin holds it.
func (f InputFile) Bytes() []byte { return either(f.Content, f.ContentBase64) }

func either(text string, raw []byte) []byte {
	if len(raw) > 0 {
		return raw
	}
	return []byte(text)
}

// SandboxRequest asks for a sandbox. All of it is optional.
type SandboxRequest struct {
	State       State  `json:"state,omitempty"` // files by default
	Environment string `json:"environment,omitempty"`
	TTLSeconds  int64  `json:"ttl_seconds,omitempty"`
	Limits      Limits `json:"limits,omitzero"`
	Rollback    bool   `json:"rollback,omitempty"`
	// Snapshot is the id of one to begin as. What the request leaves out is then as in the snapshot.
	Snapshot string `json:"snapshot,omitempty"`

	Metadata map[string]string `json:"metadata,omitempty"` // the caller's own, to find the sandbox by
	Env      map[string]string `json:"env,omitempty"`      // for every call, beneath the call's own
	Network  Network           `json:"network,omitzero"`
}

// SandboxUpdate sets a sandbox's remaining life, counted from now.
type SandboxUpdate struct {
	TTLSeconds int64 `json:"ttl_seconds"`
}

// Sandbox describes a sandbox that is kept between calls.
type Sandbox struct {
	ID          string    `json:"id"`
	State       State     `json:"state"`
	Status      string    `json:"status"` // Running or Paused
	Environment string    `json:"environment"`
	Subject     string    `json:"subject,omitempty"`
	Generation  int64     `json:"generation"`
	Limits      Limits    `json:"limits"`
	Rollback    bool      `json:"rollback"`
	CreatedAt   time.Time `json:"created_at"`
	ExpiresAt   time.Time `json:"expires_at"`
	LastReceipt string    `json:"last_receipt,omitempty"` // the id of the newest receipt in its chain
	Network     Network   `json:"network,omitzero"`       // as it was made

	Metadata map[string]string `json:"metadata,omitempty"`
}

// SandboxPage is a page of sandboxes. A list takes the query parameters limit
// and cursor; the last page has no NextCursor.
type SandboxPage struct {
	Sandboxes  []Sandbox `json:"sandboxes"`
	NextCursor string    `json:"next_cursor,omitempty"`
}

// A sandbox's statuses.
const (
	Running = "running"
	Paused  = "paused"
)

// ForkRequest asks for copies of a sandbox. All of it is optional.
type ForkRequest struct {
	Count      int               `json:"count,omitempty"` // 1 by default, and at most MaxForks
	TTLSeconds int64             `json:"ttl_seconds,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"` // in place of the parent's
}

// MaxForks is the most that one request can make.
const MaxForks = 100

// ForkList answers a ForkRequest.
type ForkList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
}

// SnapshotRequest asks for a snapshot. All of it is optional.
type SnapshotRequest struct {
	TTLSeconds int64             `json:"ttl_seconds,omitempty"` // without it, the snapshot stays until it is deleted
	Metadata   map[string]string `json:"metadata,omitempty"`    // in place of the sandbox's
}

// Snapshot describes a sandbox's files and variables as they once were.
type Snapshot struct {
	ID          string    `json:"id"`
	Sandbox     string    `json:"sandbox"`          // that it was taken of
	Parent      string    `json:"parent,omitempty"` // the id of that sandbox's last receipt then
	State       State     `json:"state"`
	Environment string    `json:"environment"`
	Subject     string    `json:"subject,omitempty"`
	Size        int64     `json:"size"` // bytes of files and variables
	CreatedAt   time.Time `json:"created_at"`
	ExpiresAt   time.Time `json:"expires_at,omitzero"`

	Metadata map[string]string `json:"metadata,omitempty"`
}

// SnapshotPage is a page of snapshots.
type SnapshotPage struct {
	Snapshots  []Snapshot `json:"snapshots"`
	NextCursor string     `json:"next_cursor,omitempty"`
}

// FileInfo describes a file in a workspace. It also answers an upload.
type FileInfo struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"` // empty for a folder or a link
	// PathBase64 has the bytes of a path that is not UTF-8. Path then has %XX for each odd byte.
	PathBase64 []byte `json:"path_base64,omitempty"`

	// A listing has the rest only if it was asked for all entries.

	Type       string    `json:"type,omitempty"` // TypeFile, TypeFolder or TypeLink
	Mode       string    `json:"mode,omitempty"` // in octal, as "644"
	ModifiedAt time.Time `json:"modified_at,omitzero"`
	Target     string    `json:"target,omitempty"` // of a link
}

// The types of entry.
const (
	TypeFile   = "file"
	TypeFolder = "folder"
	TypeLink   = "link"
)

// ArchiveInfo answers the upload of an archive.
type ArchiveInfo struct {
	Entries int    `json:"entries"` // the files, folders and links that it held
	Size    int64  `json:"size"`    // of the archive as it was sent
	SHA256  string `json:"sha256"`  // likewise
}

// FilePage is a page of files.
type FilePage struct {
	Files      []FileInfo `json:"files"`
	NextCursor string     `json:"next_cursor,omitempty"`
}

// Environment is a Python with its packages.
type Environment struct {
	Name     string    `json:"name"`
	Python   string    `json:"python"` // its version
	Digest   string    `json:"digest"`
	Packages []Package `json:"packages"`
	Node     *Node     `json:"node,omitempty"` // nil if it runs no JavaScript
}

// Node is an environment's Node.js.
type Node struct {
	Version  string    `json:"version,omitempty"` // empty where its files do not tell
	Packages []Package `json:"packages"`          // from npm
}

// Package is an installed distribution.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// EnvironmentList answers GET /environments.
type EnvironmentList struct {
	Environments []Environment `json:"environments"`
}

// KeyInfo describes one of a server's public keys.
type KeyInfo struct {
	ID        string    `json:"id"`
	PEM       string    `json:"pem"`
	Status    string    `json:"status"` // KeyActive or KeyRetired
	CreatedAt time.Time `json:"created_at"`
	RetiredAt time.Time `json:"retired_at,omitzero"`
}

// A key's statuses.
const (
	KeyActive  = "active"
	KeyRetired = "retired"
)

// KeyList answers GET /keys. The active key is first.
type KeyList struct {
	Keys []KeyInfo `json:"keys"`
}

// The events of a streamed execution, and the JSON that each one's data is.
const (
	EventStarted = "started" // Started
	EventStdout  = "stdout"  // Chunk
	EventStderr  = "stderr"  // Chunk
	EventDisplay = "display" // Bundle
	EventResult  = "result"  // Result
	EventProblem = "problem" // Problem
)

// Started gives the id with which a running execution can be cancelled.
type Started struct {
	ID string `json:"id"`
}

// Chunk is a piece of stdout or stderr.
type Chunk struct {
	Text   string `json:"text"`
	Base64 []byte `json:"base64,omitempty"` // the raw bytes, if they are not UTF-8
}

// Bytes returns the chunk's raw bytes.
func (c Chunk) Bytes() []byte { return either(c.Text, c.Base64) }

// A Problem is a failure of sealbox's own, as RFC 9457 has it. Nothing that a
// guest does is a Problem.
type Problem struct {
	Type   string `json:"type,omitempty"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail,omitempty"`
	Code   string `json:"code"`

	Rule    string          `json:"rule,omitempty"`    // the policy's rule that refused
	Receipt json.RawMessage `json:"receipt,omitempty"` // the envelope that records a refusal or failure

	RetryAfter time.Duration `json:"-"` // from the header
}

func (p *Problem) Error() string {
	if p.Detail == "" {
		return p.Title + " (" + p.Code + ")"
	}
	return p.Detail + " (" + p.Code + ")"
}

// The codes of problems.
const (
	CodeInvalidRequest   = "invalid_request"   // 400
	CodeUnauthenticated  = "unauthenticated"   // 401
	CodePolicyDenied     = "policy_denied"     // 403
	CodeNotFound         = "not_found"         // 404
	CodeConflict         = "conflict"          // 409
	CodeTooLarge         = "too_large"         // 413
	CodeBusy             = "busy"              // 429
	CodeChannelViolation = "channel_violation" // 502
	CodePortUnreachable  = "port_unreachable"  // 502
	CodeUnavailable      = "unavailable"       // 503
)

// The headers that the API adds to HTTP's.
const (
	HeaderSubject        = "Sealbox-Subject"
	HeaderIdempotencyKey = "Idempotency-Key"
)
