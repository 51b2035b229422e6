// Package guest is the server's side of a runner, the program that runs code in
// a sandbox: the call that goes in, and the report that comes out. The
// orchestrator carries both unread. Neither depends on the runner's language.
//
// Both are made of fields. A field is a four-byte length and that many bytes.
// All lengths are little-endian.
//
// A call is one field, the header, and then stdin. The header holds pairs of
// fields: a name and its value. A pair with an empty value is left out, except
// in a list, whose name comes once for each item. A flag's value is "1". A
// runner passes over names that it does not know. Call says what each means.
//
//	code, name, language, cwd  bytes
//	cpus                       a number, in decimal
//	cell, rollback, shared     flags
//	argument, input            lists
//	variable                   a list of NAME=VALUE
//	context, context_folder    bytes
//	context_reset              a flag
//	task, sandbox              bytes
//	saved                      keys, joined by newlines
//	count, saved_bytes,
//	save_room, save_seconds    numbers, in decimal
//	node                       bytes
//	node_file                  a list of NAME=SOURCE
//	memory_mib                 a number, in decimal
//	name_variables, pytest     flags
//	tools                      JSON
//	role, names,
//	reading_seconds            see Peer
//
// The orchestrator puts the whole call's length, in eight bytes, before it.
//
// A report is a series of records. A record is the byte 0x1e, a byte for its
// kind, and one field, which holds the record's own fields.
//
//	D  a display: MIME type, "t" (text) or "j" (JSON), content; repeated
//	V  the last expression's value, in the same form
//	X  an uncaught exception: name, message, traceback
//	Q  a cell left early: its exit code, in decimal
//	C  something was too large to report
//	E  the code reached its end
//	L  a variable that was lost: name, reason
//
// saved.go has the records with which a guest loads and saves variables, and tools.go that with which it calls a tool.
package guest

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
)

// Language is what a call's code is written in.
type Language string

// The languages. The zero value means Python.
const (
	Python     Language = "python"
	Bash       Language = "bash"
	JavaScript Language = "javascript"
	TypeScript Language = "typescript"
)

// UsesNode says whether Node.js runs the language.
func (l Language) UsesNode() bool { return l == JavaScript || l == TypeScript }

// Call is what a guest is asked to run.
type Call struct {
	// Code is a script as its file holds it, with any BOM or coding line.
	Code []byte
	// Name is the script's file name, of which the last element is used.
	// Without one it is main.py, main.sh, main.js or main.ts.
	Name     string
	Language Language
	// Cell runs the code as a notebook's cell. It must be set in memory sandboxes,
	// whose interpreter stays. With Shared, the guest saves its variables and exits.
	Cell  bool
	Stdin []byte
	// Variables last for this call. They must have passed CheckVariables.
	Variables map[string]string
	// Argv is what follows the script's name on its command line.
	Argv []string
	// Cwd is the working folder of this call: an absolute path, or empty for the usual one.
	Cwd string
	// Inputs are the absolute paths of the files that were written for this call.
	Inputs []string
	// Shared says that the files of earlier calls are there, and strangers may
	// have written them. It is set in the states files and variables.
	Shared bool
	// Rollback keeps a standby copy of a cell's interpreter.
	Rollback bool
	// CPUs is the sandbox's share of processors, which sizes the thread pools
	// of numeric libraries. Zero means one.
	CPUs int

	// Context, in a cell, names other variables than the sandbox's own to run with.
	Context *Context
	// Saved is set for a call that may load and save variables.
	Saved *Saved
	// Node is set if the language uses it.
	Node *Node
	// Tools is set if the caller offers any.
	Tools *Tools
	// Pytest has pytest run a Python script.
	Pytest bool
	// Peer is set if the guest is one side of a grading.
	Peer *Peer
}

// Node is what a guest needs in order to start Node.js.
type Node struct {
	Path string
	// Runner has the files of the JavaScript runner, each as NAME=SOURCE. They come
	// with the call, so that the zygote of Python calls need not hold them.
	Runner    []string
	MemoryMiB int64 // the call's limit, which V8 cannot find out
	// NameVariables asks a script to name its variables as lost, as the caller expects them to be saved.
	NameVariables bool
}

// A Context is a set of variables, with a working folder and a count of its
// cells. The contexts of a sandbox share its interpreter, and so its modules.
type Context struct {
	Name   string // "default" starts as the sandbox's own variables
	Folder string // where it begins
	Reset  bool   // drop its variables, and run nothing
}

// The media types of what a cell adds to its report when it runs in a context.
const (
	// CountType is the cell's first display: {"count": N}, its number in the context.
	CountType = "application/vnd.sealbox.count+json"
	// ColumnsType is one more form of a table: each column's values, by its name.
	// Lists and dictionaries also get the form application/json.
	ColumnsType = "application/vnd.sealbox.columns+json"
	// ChartType is one more form of a figure: the data that it shows, as charts.py describes it.
	ChartType = "application/vnd.sealbox.chart+json"
)

// Encode returns the payload of a box's call.
func (c Call) Encode() []byte {
	h := make(header, 4, 256+len(c.Code)+len(c.Stdin))
	h.text("code", string(c.Code))
	h.text("name", c.Name)
	h.text("language", string(c.Language))
	h.text("cwd", c.Cwd)
	h.text("cpus", strconv.Itoa(max(c.CPUs, 1)))
	h.flag("cell", c.Cell)
	h.flag("rollback", c.Rollback)
	h.flag("shared", c.Shared)
	h.flag("pytest", c.Pytest)
	h.list("argument", c.Argv...)
	h.list("input", c.Inputs...)
	for _, name := range slices.Sorted(maps.Keys(c.Variables)) {
		h.list("variable", name+"="+c.Variables[name])
	}
	if c.Context != nil {
		h.text("context", c.Context.Name)
		h.text("context_folder", c.Context.Folder)
		h.flag("context_reset", c.Context.Reset)
	}
	if c.Saved != nil {
		c.Saved.encode(&h)
	}
	if c.Tools != nil {
		c.Tools.encode(&h)
	}
	if c.Peer != nil {
		c.Peer.encode(&h)
	}
	if c.Node != nil {
		h.text("node", c.Node.Path)
		h.list("node_file", c.Node.Runner...)
		h.text("memory_mib", strconv.FormatInt(c.Node.MemoryMiB, 10))
		h.flag("name_variables", c.Node.NameVariables)
	}
	binary.LittleEndian.PutUint32(h, uint32(len(h)-4))
	return append(h, c.Stdin...)
}

type header []byte

func (h *header) list(name string, values ...string) {
	for _, value := range values {
		*h = append(binary.LittleEndian.AppendUint32(*h, uint32(len(name))), name...)
		*h = append(binary.LittleEndian.AppendUint32(*h, uint32(len(value))), value...)
	}
}

func (h *header) text(name, value string) {
	if value != "" {
		h.list(name, value)
	}
}

func (h *header) flag(name string, set bool) {
	if set {
		h.list(name, "1")
	}
}
