package receipt

import "time"

// A Receipt is the predicate of a signed statement: one entry in a server's
// record of what it did. Digests are lower-case hex SHA-256.
type Receipt struct {
	// ID and KeyID are set by Sign and Open, and are not part of what is signed.
	ID    string `json:"-"`
	KeyID string `json:"-"`

	Kind      Kind      `json:"kind"`
	Execution string    `json:"execution,omitempty"` // the id of the call, if this is about one
	Requested Requested `json:"requested"`
	Observed  Observed  `json:"observed"`
	Reported  Reported  `json:"reported,omitzero"`
}

// Kind says what a receipt records.
type Kind string

// The kinds of receipt. Only KindExecution goes with a Result.
const (
	KindExecution    Kind = "execution"
	KindFileChange   Kind = "file_change"   // the workspace was changed through the API; see Requested.Changes
	KindSavedFiles   Kind = "saved_files"   // what a sandbox's processes wrote between calls was saved
	KindProcessStart Kind = "process_start" // a command began to run beside the cells
	KindProcessInput Kind = "process_input" // it was given stdin, the end of that, or Observed.Signal
	KindProcessEnd   Kind = "process_end"   // it ended, with the status and output in Observed
	KindFailure      Kind = "failure"       // a call failed without a result and may have run; see Observed.Reason
	KindRefusal      Kind = "refusal"       // the policy refused and nothing ran; see Requested.Policy
	KindStateLost    Kind = "state_lost"    // a sandbox's variables were lost between calls; see Observed.Reason

	KindNetwork Kind = "network" // what a sandbox reached or was refused between calls; see Observed.Network
	KindGrading Kind = "grading" // a solution was judged; see Observed.Grading

	KindSavedVariables Kind = "saved_variables" // a memory sandbox's variables were saved; see Observed.Saved
	KindPaused         Kind = "paused"
	KindResumed        Kind = "resumed"
	KindForked         Kind = "forked" // the sandbox began as a copy of another; see Observed.Parent
)

// Requested is what the caller asked for, as the server took it.
type Requested struct {
	Tenant      string `json:"tenant"`
	Subject     string `json:"subject,omitempty"`
	Sandbox     string `json:"sandbox,omitempty"` // empty for a one-shot
	State       State  `json:"state,omitempty"`
	Language    string `json:"language,omitempty"`
	Environment string `json:"environment,omitempty"` // its name
	Nonce       string `json:"nonce,omitempty"`
	Snapshot    string `json:"snapshot,omitempty"` // of a KindForked that was made from one

	Code      string   `json:"code_sha256,omitempty"`      // Digest of the code
	Stdin     string   `json:"stdin_sha256,omitempty"`     // Digest of stdin, even if it is empty
	Variables string   `json:"variables_sha256,omitempty"` // VariablesDigest of the caller's env, even if it is empty
	Arguments string   `json:"arguments_sha256,omitempty"` // ArgumentsDigest of the script's name and arguments
	Files     []File   `json:"files,omitempty"`            // input files
	Changes   []Change `json:"changes,omitempty"`          // of a KindFileChange
	Workspace string   `json:"workspace_sha256,omitempty"` // the workspace before the call

	Cwd              string `json:"cwd,omitempty"`                      // as in the request
	SandboxVariables string `json:"sandbox_variables_sha256,omitempty"` // VariablesDigest of the sandbox's env, if it has any
	Tree             string `json:"tree_sha256,omitempty"`              // all that the sandbox kept before the call, links and modes too

	// Verb says how another protocol had the code run, such as in a context with
	// variables of its own. The native API has none.
	Verb          string `json:"verb,omitempty"`
	VerbArguments string `json:"verb_arguments_sha256,omitempty"` // ArgumentsDigest of the verb and its arguments

	Network *Network `json:"network,omitempty"` // the most that the call could reach; nil for nothing

	Tools       []string `json:"tools,omitempty"`        // the names of those offered
	ToolsSHA256 string   `json:"tools_sha256,omitempty"` // their ToolsDigest

	Tests string `json:"tests_sha256,omitempty"` // of a grading: its Checks.Digest

	Limits Limits  `json:"limits,omitzero"` // those in force, defaults filled in
	Policy *Policy `json:"policy,omitempty"`
}

// Observed is what the server saw from outside the guest.
type Observed struct {
	Backend     string    `json:"backend,omitempty"`
	Protections []string  `json:"protections,omitempty"`
	Environment string    `json:"environment_sha256,omitempty"`
	Fresh       bool      `json:"fresh"`              // neither earlier guest code nor a connection can have shaped this call
	Sequence    int64     `json:"sequence,omitempty"` // place in the sandbox's chain, from 1; 0 for a one-shot
	Previous    string    `json:"previous,omitempty"` // the ID of the receipt before
	Started     time.Time `json:"started_at"`
	Finished    time.Time `json:"finished_at"`
	Workspace   string    `json:"workspace_sha256,omitempty"` // the workspace afterwards
	Tree        string    `json:"tree_sha256,omitempty"`      // all that the sandbox keeps afterwards
	Removed     []string  `json:"removed,omitempty"`          // paths that the call removed
	NotKept     []NotKept `json:"not_kept,omitempty"`         // of a KindSavedFiles; a result's is among Others
	Process     string    `json:"process,omitempty"`          // of a process's entries: the Execution of its first
	Reason      string    `json:"reason,omitempty"`           // a short code, for KindFailure and KindStateLost

	// Of a KindProcessEnd, whose Requested.Stdin covers all the input that it was sent: that input was ended.
	StdinClosed bool `json:"stdin_closed,omitempty"`
	// Of the same: a child still held its stdout or stderr, and what that wrote later is in no digest.
	OutputLeftOpen bool `json:"output_left_open,omitempty"`

	// Network is what the sandbox reached or was refused since its last entry that has any. A result repeats it.
	Network []Contact `json:"network,omitempty"`

	ToolCalls *ToolCalls `json:"tool_calls,omitempty"` // a call that made any is not Fresh

	Grading *Graded `json:"grading,omitempty"`

	// Saved identifies the sandbox's saved variables afterwards, if it has any.
	Saved string `json:"saved_sha256,omitempty"`
	// Of a KindForked: the sandbox that was copied, and the ID of its last receipt then, if it had any.
	ParentSandbox string `json:"parent_sandbox,omitempty"`
	Parent        string `json:"parent,omitempty"`

	// Record sets the rest from a Result.

	Status     Status                `json:"status,omitempty"`
	ExitCode   *int                  `json:"exit_code,omitempty"`
	Signal     int                   `json:"signal,omitempty"`
	LimitHit   string                `json:"limit_hit,omitempty"`
	Stdout     string                `json:"stdout_sha256,omitempty"`
	Stderr     string                `json:"stderr_sha256,omitempty"`
	Files      []File                `json:"files,omitempty"`
	Truncated  map[string]Truncation `json:"truncated,omitempty"`
	Generation int64                 `json:"generation,omitempty"`
	StateLost  bool                  `json:"state_lost,omitempty"`
	RolledBack bool                  `json:"rolled_back,omitempty"`
	Inherited  bool                  `json:"inherited,omitempty"`
	Restored   bool                  `json:"restored,omitempty"`
	Usage      *Usage                `json:"usage,omitempty"`

	// Others holds the JSON digest of each field that a later release adds to
	// results, so that verifiers of today can check those too.
	Others map[string]string `json:"others,omitempty"`
}

// Reported is what the guest said of itself. Hostile code can say anything here.
type Reported struct {
	Completed bool `json:"completed"` // the code reached its end

	// Record sets the rest from a Result.

	Error    *ReportedError `json:"error,omitempty"`
	Value    string         `json:"value_sha256,omitempty"`
	Displays []string       `json:"displays_sha256,omitempty"`
}

// ReportedError stands for an Exception. Its texts may hold the caller's data,
// so a receipt has their digests.
type ReportedError struct {
	Name      string `json:"name"`
	Message   string `json:"message_sha256"`
	Traceback string `json:"traceback_sha256"`
}

// File names a file's content.
type File struct {
	Path    string `json:"path"`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256"`
	Omitted bool   `json:"omitted,omitempty"` // of an output file: the result lacks its content
}

// Change is one change to a workspace through the API.
type Change struct {
	Op     string `json:"op"` // put, unpack, remove, mkdir or move
	Path   string `json:"path"`
	To     string `json:"to,omitempty"`
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	Mode   string `json:"mode,omitempty"` // of a put, in octal
}

// Policy is the content policy's decision.
type Policy struct {
	Digest   string `json:"sha256"`
	Decision string `json:"decision"` // Allow or Deny
	Rule     string `json:"rule,omitempty"`
}

// A policy's decisions.
const (
	Allow = "allow"
	Deny  = "deny"
)

// State says what a sandbox keeps between calls.
type State string

// The states.
const (
	StateNone      State = "none"
	StateFiles     State = "files"
	StateVariables State = "variables"
	StateMemory    State = "memory"
)
