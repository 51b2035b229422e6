// Package calls runs the calls that tables of test cases list, and compares their
// results with what the tables and the real interpreters give.
package calls

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// A Call is a request, and what is expected of its result. With no status,
// error or exit code given, the status must be "ok".
type Call struct {
	Code     string
	CodeHex  string `toml:"code_hex"`
	Language string
	Filename string
	Args     []string
	Stdin    string
	Cwd      string
	Env      map[string]string
	Files    files
	Timeout  float64 // in seconds, and longer on a busy machine
	Memory   int64   // in MiB
	Limits   struct {
		TimeoutSeconds float64 `toml:"timeout_seconds"`
		MemoryMiB      int64   `toml:"memory_mib"`
	}

	Refused        string // a word of the problem
	Status         client.Status
	ExitCode       *int `toml:"exit_code"`
	Stdout, Stderr *string
	StdoutHex      *string `toml:"stdout_hex"`
	StdoutHas      string  `toml:"stdout_has"`
	StderrHas      string  `toml:"stderr_has"`
	Error, Message *string
	TracebackHas   string   `toml:"traceback_has"`
	TracebackLacks string   `toml:"traceback_lacks"`
	Value          *string  // as text/plain, which is empty if there is none
	ValueHas       []string `toml:"value_has"`   // MIME types
	DisplayHas     []string `toml:"display_has"` // MIME types of the first display
	Displays       *[]string
	Images         *int // PNG displays
	Outputs        *[]string
	StateLost      *bool     `toml:"state_lost"`
	RolledBack     *bool     `toml:"rolled_back"`
	Lost           *[]string // the names in variables_lost
	LimitHit       *string   `toml:"limit_hit"`
	Events         *string   // streamed: stdout as it is, stderr in upper case, and * for a display
	Within         float64   // not checked, as no test asserts a time
}

// files are contents by path. They are written as a table, or as a list of path and content.
type files map[string]string

func (f *files) UnmarshalTOML(value any) error {
	*f = files{}
	list, _ := value.([]any)
	for _, item := range list {
		file, _ := item.(map[string]any)
		(*f)[fmt.Sprint(file["path"])] = fmt.Sprint(file["content"])
	}
	table, _ := value.(map[string]any)
	for path, content := range table {
		(*f)[path] = fmt.Sprint(content)
	}
	return nil
}

func (c Call) source(t *testing.T) []byte {
	raw, err := hex.DecodeString(c.CodeHex)
	testkit.Check(t, err)
	return append(raw, c.Code...)
}

// Request returns the call with a timeout that is so many times as long.
func (c Call) Request(t *testing.T, patience float64) client.Request {
	request := client.Request{Code: string(c.source(t)), Language: c.Language, Stdin: c.Stdin, Env: c.Env, Limits: client.Limits{
		TimeoutSeconds: cmp.Or(c.Timeout*patience, c.Limits.TimeoutSeconds, 120),
		MemoryMiB:      cmp.Or(c.Memory, c.Limits.MemoryMiB),
	}}
	request.Cwd, request.Filename, request.Args = c.Cwd, c.Filename, c.Args
	for _, path := range slices.Sorted(maps.Keys(c.Files)) {
		request.Files = append(request.Files, client.InputFile{Path: path, Content: c.Files[path]})
	}
	return request
}

// A transcript is a call's streamed events, in the order of their arrival.
type transcript struct{ text strings.Builder }

type upperCase struct{ *strings.Builder }

func (u upperCase) Write(text []byte) (int, error) {
	return u.WriteString(strings.ToUpper(string(text)))
}

// of streams a call whose events are to be checked.
func (s *transcript) of(c Call, where client.Call) client.Call {
	if c.Events != nil {
		where.Stdout, where.Stderr = &s.text, upperCase{&s.text}
		where.Display = func(client.Bundle) { s.text.WriteByte('*') }
	}
	return where
}

type faults []string

func equal[T any](f *faults, what string, got T, want *T) {
	if want != nil && fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", *want) {
		*f = append(*f, fmt.Sprintf("%s is %.600s, want %.600s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", *want)))
	}
}

func (f *faults) has(what, got, part string, want bool) {
	if part != "" && strings.Contains(got, part) != want {
		*f = append(*f, fmt.Sprintf("whether %s has %q is not %t", what, part, want))
	}
}

func (f *faults) forms(what string, bundle client.Bundle, types []string) {
	for _, mime := range types {
		if bundle[mime] == nil {
			*f = append(*f, fmt.Sprintf("%s has no %s", what, mime))
		}
	}
}

// Faults lists what is not as expected.
func (c Call) Faults(r *client.Result) (f faults) {
	stdout, _ := r.Output()
	exception := *cmp.Or(r.Error, new(client.Exception))
	value, _ := r.Value.Text("text/plain")
	outputs, displays, images := []string{}, []string{}, 0
	for _, file := range r.Files {
		outputs = append(outputs, file.Path)
	}
	for _, display := range r.Displays {
		var forms map[string]any
		_ = json.Unmarshal([]byte(compact(display)), &forms)
		displays = append(displays, compact(forms))
		if png, _ := display.Text("image/png"); strings.HasPrefix(png, "iVBORw0KGgo") {
			images++
		}
	}
	if c.Status != "" || c.Error == nil && c.ExitCode == nil {
		equal(&f, "the status", r.Status, new(cmp.Or(c.Status, client.StatusOK)))
	}
	equal(&f, "the exit code", *cmp.Or(r.ExitCode, new(-1)), c.ExitCode)
	equal(&f, "stdout", r.Stdout, c.Stdout)
	equal(&f, "stdout in hex", hex.EncodeToString(stdout), c.StdoutHex)
	equal(&f, "stderr", r.Stderr, c.Stderr)
	equal(&f, "the error", exception.Name, c.Error)
	equal(&f, "the message", exception.Message, c.Message)
	equal(&f, "the value", value, c.Value)
	equal(&f, "the displays", displays, c.Displays)
	equal(&f, "the count of images", images, c.Images)
	equal(&f, "the files", outputs, c.Outputs)
	equal(&f, "state_lost", r.StateLost, c.StateLost)
	equal(&f, "rolled_back", r.RolledBack, c.RolledBack)
	lost := []string{}
	for _, variable := range r.VariablesLost {
		lost = append(lost, variable.Name)
	}
	equal(&f, "the lost variables", lost, c.Lost)
	equal(&f, "limit_hit", r.LimitHit, c.LimitHit)
	f.has("stdout", r.Stdout, c.StdoutHas, true)
	f.has("stderr", r.Stderr, c.StderrHas, true)
	f.has("the traceback", exception.Traceback, c.TracebackHas, true)
	f.has("the traceback", exception.Traceback, c.TracebackLacks, false)
	f.has("the traceback or stderr", exception.Traceback+r.Stderr, "<sealbox>", false)
	f.forms("the value", r.Value, c.ValueHas)
	f.forms("the first display", append(slices.Clone(r.Displays), nil)[0], c.DisplayHas)
	return f
}

func compact(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSpace(text.String())
}

// Summary describes a result in a line.
func Summary(r *client.Result) string {
	return fmt.Sprintf("status %s, stdout %.300q, stderr %.1500q, error %.1500s", r.Status, r.Stdout, r.Stderr, compact(r.Error))
}
