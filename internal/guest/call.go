// Package guest is the server's side of the Python that runs in a sandbox: the
// call that goes in, and the report that comes out. The orchestrator carries
// both unread.
//
// A call is a four-byte length, that many bytes of header, and then stdin. The
// header is a tuple in Python's marshal format, which an interpreter reads
// without importing anything. call.py names its items.
//
// A report is a series of records. A record is the byte 0x1e, a byte for its
// kind, and one field, which holds the record's own fields. A field is a
// four-byte length and that many bytes. All numbers are little-endian.
//
//	D  a display: MIME type, "t" (text) or "j" (JSON), content; repeated
//	V  the last expression's value, in the same form
//	X  an uncaught exception: name, message, traceback
//	Q  a cell left early: its exit code, in decimal
//	C  something was too large to report
//	E  the code reached its end
package guest

import (
	"encoding/binary"
	"maps"
	"slices"
)

// Language is what a call's code is written in.
type Language string

// The languages. The zero value means Python.
const (
	Python Language = "python"
	Bash   Language = "bash"
)

// Call is what a guest is asked to run.
type Call struct {
	// Code is a script as its file holds it, with any BOM or coding line.
	Code []byte
	// Name is the script's file name, of which the last element is used.
	// Without one it is main.py or main.sh.
	Name     string
	Language Language
	// Cell runs the code as a notebook's cell, and keeps the interpreter. It
	// must be set in memory sandboxes and nowhere else.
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
	// have written them. It is set in files sandboxes and nowhere else.
	Shared bool
	// Rollback keeps a standby copy of a cell's interpreter.
	Rollback bool
	// CPUs is the sandbox's share of processors, which sizes the thread pools
	// of numeric libraries. Zero means one.
	CPUs int

	// Context, in a cell, names other variables than the sandbox's own to run with.
	Context *Context

	// Verb, in a cell, is MODULE.FUNCTION in the _sealbox package. That is
	// given the call, Args included, and runs in place of the code.
	// It must never come from a caller.
	Verb string
	Args []string
}

// A Context is a set of variables, with a working folder and a count of its
// cells. The contexts of a sandbox share its interpreter, and so its modules.
type Context struct {
	Name   string // "default" starts as the sandbox's own variables
	Folder string // where it begins
	Reset  bool   // drop its variables, and run nothing
}

// Encode returns the payload of a box's call.
func (c Call) Encode() []byte {
	variables := make([]string, 0, len(c.Variables))
	for _, name := range slices.Sorted(maps.Keys(c.Variables)) {
		variables = append(variables, name+"="+c.Variables[name])
	}
	m := make(marshal, 4, 256+len(c.Code)+len(c.Stdin))
	m = m.tuple(13).
		bytes(c.Code).bytes([]byte(c.Name)).
		bool(c.Language == Bash).bool(c.Cell).bool(c.Rollback).int(max(c.CPUs, 1)).
		strings(variables).strings(c.Argv).
		bytes([]byte(c.Verb)).strings(c.Args).
		bytes([]byte(c.Cwd)).strings(c.Inputs).bool(c.Shared)
	binary.LittleEndian.PutUint32(m, uint32(len(m)-4))
	return append(m, c.Stdin...)
}

// marshal writes the oldest types of Python's marshal format, which every
// version reads.
type marshal []byte

func (m marshal) counted(kind byte, n int) marshal {
	return binary.LittleEndian.AppendUint32(append(m, kind), uint32(n))
}

func (m marshal) tuple(items int) marshal { return m.counted('(', items) }
func (m marshal) int(n int) marshal       { return m.counted('i', n) }
func (m marshal) bytes(b []byte) marshal  { return append(m.counted('s', len(b)), b...) }

func (m marshal) bool(b bool) marshal {
	if b {
		return append(m, 'T')
	}
	return append(m, 'F')
}

func (m marshal) strings(items []string) marshal {
	m = m.tuple(len(items))
	for _, item := range items {
		m = m.bytes([]byte(item))
	}
	return m
}
