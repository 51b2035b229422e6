package receipt

import (
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// A Result is the answer to an execution. Its receipt covers every field, and
// whether the field is there, so change none after Record.
type Result struct {
	ID       string `json:"id"`
	Status   Status `json:"status"`
	ExitCode *int   `json:"exit_code,omitempty"`
	Signal   int    `json:"signal,omitempty"`

	// Set these four with SetOutput.
	Stdout       string `json:"stdout"`
	Stderr       string `json:"stderr"`
	StdoutBase64 []byte `json:"stdout_base64,omitempty"` // the raw bytes, if they are not UTF-8
	StderrBase64 []byte `json:"stderr_base64,omitempty"`

	Value    Bundle       `json:"value,omitempty"`
	Displays []Bundle     `json:"displays"`
	Error    *Exception   `json:"error,omitempty"`
	Files    []OutputFile `json:"files"`

	NotKept []NotKept `json:"not_kept,omitempty"`
	Order   []Part    `json:"order,omitempty"` // absent if the result has only one kind of part

	Truncated map[string]Truncation `json:"truncated,omitempty"` // by field: stdout, stderr, displays, files
	LimitHit  string                `json:"limit_hit,omitempty"` // a field of Limits, by its JSON name

	Generation int64 `json:"generation,omitempty"`
	StateLost  bool  `json:"state_lost"`
	RolledBack bool  `json:"rolled_back,omitempty"`

	Inherited     bool           `json:"inherited,omitempty"` // in state variables: the call was given the saved variables
	Restored      bool           `json:"restored,omitempty"`  // the interpreter was rebuilt from saved variables before the call
	VariablesLost []LostVariable `json:"variables_lost,omitempty"`

	Network []Contact `json:"network,omitempty"`

	Usage   Usage    `json:"usage"`
	Receipt Envelope `json:"receipt"`
}

// Status says how a call ended.
type Status string

// The statuses.
const (
	StatusOK          Status = "ok"     // the code reached its end
	StatusError       Status = "error"  // an uncaught exception
	StatusExited      Status = "exited" // it left early, even with code 0
	StatusTimeout     Status = "timeout"
	StatusOutOfMemory Status = "out_of_memory"
	StatusKilled      Status = "killed" // by a signal
	StatusCancelled   Status = "cancelled"
)

// A Bundle is one value in several forms, by MIME type, as in Jupyter: text
// and base64 images are JSON strings, and JSON types are themselves.
type Bundle map[string]json.RawMessage

// Text returns the form of that type, if there is one and it is a string.
func (b Bundle) Text(mimeType string) (text string, ok bool) {
	raw := b[mimeType]
	ok = len(raw) > 0 && raw[0] == '"' && json.Unmarshal(raw, &text) == nil
	return text, ok
}

// Exception is an uncaught exception, as the guest reported it.
type Exception struct {
	Name      string `json:"name"`
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
}

// OutputFile is a file that a call made or changed.
type OutputFile struct {
	Path    string `json:"path"`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256"`
	Content []byte `json:"content_base64,omitzero"`
	Omitted bool   `json:"omitted,omitempty"` // Content was left out

	// Detached is where Record moves the Content of a file that is Omitted, for
	// a server that delivers it by another way than the result's JSON.
	Detached []byte `json:"-"`
}

// NotKept names something that a call wrote and its sandbox does not keep.
type NotKept struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// LostVariable names one that could not be saved or loaded, as the guest reported it.
type LostVariable struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Part is a stretch of a call's output, or one of its displays. Each goes on
// where the last of its type ended.
type Part struct {
	Type  string `json:"type"`            // stdout, stderr or display
	Bytes int64  `json:"bytes,omitempty"` // of the raw stream
}

// UnmarshalJSON takes 2.0 for 2, as some libraries write it so.
func (p *Part) UnmarshalJSON(data []byte) error {
	var part struct {
		Type  string
		Bytes float64
	}
	err := json.Unmarshal(data, &part)
	*p = Part{part.Type, int64(part.Bytes)}
	return err
}

// Truncation says how much of an output was kept.
type Truncation struct {
	Kept  int64 `json:"kept"`
	Total int64 `json:"total"`
}

// Usage is what a call consumed.
type Usage struct {
	WallMS          float64 `json:"wall_ms"`
	CPUMS           float64 `json:"cpu_ms"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
}

// SetOutput sets both streams from the raw bytes kept, which it may retain.
func (r *Result) SetOutput(stdout, stderr []byte) {
	r.Stdout, r.StdoutBase64 = twins(stdout)
	r.Stderr, r.StderrBase64 = twins(stderr)
}

// Output returns the raw bytes of both streams.
func (r *Result) Output() (stdout, stderr []byte) {
	return rawOf(r.Stdout, r.StdoutBase64), rawOf(r.Stderr, r.StderrBase64)
}

func twins(raw []byte) (string, []byte) {
	if utf8.Valid(raw) {
		return string(raw), nil
	}
	return Text(raw), raw
}

func rawOf(text string, twin []byte) []byte {
	if len(twin) > 0 {
		return twin
	}
	return []byte(text)
}

// Text decodes UTF-8 as browsers and Python do: each maximal ill-formed
// subsequence becomes one U+FFFD. Go's own conversions count differently.
func Text(raw []byte) string {
	var text strings.Builder
	text.Grow(len(raw))
	for len(raw) > 0 {
		r, size := utf8.DecodeRune(raw)
		if r == utf8.RuneError && size == 1 {
			// A prefix that is not yet "full" could still have become a character.
			for size < len(raw) && !utf8.FullRune(raw[:size+1]) {
				size++
			}
		}
		text.WriteRune(r)
		raw = raw[size:]
	}
	return text.String()
}

const maxExceptionName = 256

// Record makes r the receipt of res: it sets Kind, Execution and all that
// Observed and Reported say of a result. Call it when res is complete but for
// its envelope, and then Sign.
//
// First it puts what came from the guest into a form that every JSON library
// carries unchanged, so that no guest can make an honest result fail to verify.
func (r *Receipt) Record(res *Result) {
	res.normalize()
	stdout, stderr := res.Output()
	usage := res.Usage
	r.Kind, r.Execution = KindExecution, res.ID

	o := &r.Observed
	o.Status, o.ExitCode, o.Signal, o.LimitHit = res.Status, res.ExitCode, res.Signal, res.LimitHit
	o.Stdout, o.Stderr, o.Truncated, o.Usage = Digest(stdout), Digest(stderr), res.Truncated, &usage
	o.Generation, o.StateLost, o.RolledBack = res.Generation, res.StateLost, res.RolledBack
	o.Inherited, o.Restored = res.Inherited, res.Restored
	o.Files = make([]File, len(res.Files))
	for i, f := range res.Files {
		o.Files[i] = File{Path: f.Path, Size: f.Size, SHA256: f.SHA256, Omitted: f.Omitted}
	}

	o.Others = nil
	o.signOther("not_kept", res.NotKept, len(res.NotKept) > 0)
	o.signOther("order", res.Order, len(res.Order) > 0)
	o.Network, o.Fresh = res.Network, o.Fresh && !Connected(res.Network)
	o.signOther("network", res.Network, len(res.Network) > 0)
	o.signOther("inherited", true, res.Inherited)
	o.signOther("restored", true, res.Restored)
	o.signOther("variables_lost", res.VariablesLost, len(res.VariablesLost) > 0)

	r.Reported = Reported{Completed: r.Reported.Completed}
	if e := res.Error; e != nil {
		r.Reported.Error = &ReportedError{e.Name, Digest([]byte(e.Message)), Digest([]byte(e.Traceback))}
	}
	if len(res.Value) > 0 {
		res.Value, r.Reported.Value = portable(res.Value)
	}
	displays := make([]Bundle, len(res.Displays))
	r.Reported.Displays = make([]string, len(res.Displays))
	for i, display := range res.Displays {
		displays[i], r.Reported.Displays[i] = portable(display)
	}
	res.Displays = displays
}

// signOther covers a member that older verifiers know only through Others.
func (o *Observed) signOther(name string, member any, present bool) {
	if !present {
		return
	}
	if o.Others == nil {
		o.Others = map[string]string{}
	}
	encoded, _ := json.Marshal(member) // strings and integers always encode
	value, _ := parse(encoded)
	o.Others[name] = jsonDigest(value)
}

func (r *Result) normalize() {
	if !utf8.ValidString(r.Stdout) || !utf8.ValidString(r.Stderr) {
		r.SetOutput(r.Output())
	}
	if e := r.Error; e != nil {
		name := e.Name[:min(len(e.Name), maxExceptionName)]
		r.Error = &Exception{Text([]byte(name)), Text([]byte(e.Message)), Text([]byte(e.Traceback))}
	}
	if r.Files == nil {
		r.Files = []OutputFile{}
	}
	for i := range r.Files {
		switch f := &r.Files[i]; {
		case f.Omitted:
			if f.Content != nil {
				f.Content, f.Detached = nil, f.Content
			}
		case f.Content == nil && f.Size == 0:
			f.Content = []byte{}
		case f.Content == nil:
			f.Omitted = true
		}
	}
}
