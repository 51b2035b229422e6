package engine

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Call asks for one execution. Nothing in it may change until Execute returns.
type Call struct {
	Owner   Owner
	Sandbox string // empty for a one-shot
	Request client.Request

	// Events is given the call's events in order, on Execute's goroutine. The
	// first is EventStarted, once the call has passed the policy and the queue.
	// However slow it is, the guest does not wait for it.
	Events func(Event)

	// IdempotencyKey makes the call outlive its context, and gives a repeat of
	// it the first result. A call that ended in an error is run again.
	IdempotencyKey string
	// Wait queues the call however long the queue is.
	Wait bool
	// Longest makes the default timeout the most that the sandbox and the server allow.
	Longest bool
	// Yield has the call cancelled as soon as its sandbox has a call without
	// Yield, or a change of files, to take.
	Yield bool
	// Gentle marks a door's own errand in a memory sandbox. A cancel asks it to
	// end, and interrupts nothing. It leaves state_lost for the next call to say too.
	Gentle bool
	// IfIdle refuses the call as busy if it would wait for one that is not Gentle.
	IfIdle bool

	// Verb and VerbArgs are those of guest.Call, for doors. They need a memory
	// sandbox, and the receipt covers them.
	Verb     string
	VerbArgs []string

	// Detach signs each output file as omitted, and leaves its content in
	// Detached, for a door that delivers files outside the result's JSON.
	Detach bool
	// SaveFile, in a one-shot, is given each output file whatever its size. It
	// runs on the box's reader, so it must not wait for a client.
	SaveFile func(path string, executable bool) (io.WriteCloser, error)
}

// Event is something that a running call did. Only the result is signed.
type Event struct {
	Type    string        // client.EventStarted, EventStdout, EventStderr or EventDisplay
	ID      string        // the execution's
	Data    []byte        // of stdout or stderr; a UTF-8 character is never split over two events
	Display client.Bundle // neither this nor Data may be changed
}

const (
	maxName      = 256 // bytes of a nonce, a key, a tenant or a subject
	maxVariables = mib // bytes of variables and arguments together; Linux allows about two
)

// delivery is a call's content. The policy judges, the receipt names and the
// box is sent these same bytes.
type delivery struct {
	guest  guest.Call
	inputs []input // in the request's order
}

func checkName(what, name string) error {
	switch {
	case len(name) > maxName:
		return invalid("%s is longer than %d bytes", what, maxName)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return invalid("%s must be UTF-8 text with no NUL", what)
	}
	return nil
}

func checkOwner(owner Owner) error {
	if owner.Tenant == "" {
		return invalid("the owner has no tenant")
	}
	return cmp.Or(checkName("the tenant", owner.Tenant), checkName("the subject", owner.Subject))
}

// unpack checks a call, and returns its content.
func (b *Bounds) unpack(call *Call, sandboxEnv map[string]string, limits client.Limits) (delivery, error) {
	r := &call.Request
	env := r.Env
	if len(sandboxEnv) > 0 {
		env = maps.Clone(sandboxEnv)
		maps.Copy(env, r.Env)
	}
	d := delivery{guest: guest.Call{
		Code: r.CodeBytes(), Name: r.Filename, Language: guest.Language(cmp.Or(r.Language, client.Python)),
		Stdin: r.StdinBytes(), Variables: env, Argv: r.Args, Verb: call.Verb, Args: call.VerbArgs,
	}}
	g := &d.guest
	extras := 0
	for name, value := range env {
		extras += len(name) + len(value) + 2
	}
	for _, arg := range slices.Concat(r.Args, call.VerbArgs) {
		extras += len(arg) + 1
	}
	switch {
	case r.Code != "" && len(r.CodeBase64) > 0:
		return d, invalid("give code or code_base64, not both")
	case r.Stdin != "" && len(r.StdinBase64) > 0:
		return d, invalid("give stdin or stdin_base64, not both")
	case g.Language != guest.Python && g.Language != guest.Bash:
		return d, invalid("the language %.40q is not supported: use python or bash", r.Language)
	case int64(len(g.Code)) > b.CodeBytes:
		return d, tooLarge(nil, "the code has %d bytes, above the limit of %d", len(g.Code), b.CodeBytes)
	case int64(len(g.Stdin)) > b.InlineBytes:
		return d, tooLarge(nil, "stdin has %d bytes, above the limit of %d", len(g.Stdin), b.InlineBytes)
	case extras > maxVariables:
		return d, tooLarge(nil, "env and args have %d bytes, above the limit of %d", extras, maxVariables)
	case len(g.Code)+len(g.Stdin) > channel.MaxCall-8*maxVariables:
		return d, tooLarge(nil, "the code and stdin together are above the limit of %d bytes", channel.MaxCall-8*maxVariables)
	case slices.ContainsFunc(r.Args, func(arg string) bool { return strings.ContainsRune(arg, 0) }):
		return d, invalid("an item of args has a NUL byte")
	}
	if err := cmp.Or(checkName("the nonce", r.Nonce), checkFilename(r.Filename)); err != nil {
		return d, err
	}
	if err := guest.CheckVariables(g.Language, env); err != nil {
		return d, invalid("%v", err)
	}
	var err error
	if g.Cwd, err = checkCwd(r.Cwd); err != nil {
		return d, err
	}
	d.inputs, err = b.unpackFiles(r.Files, limits)
	for _, in := range d.inputs {
		g.Inputs = append(g.Inputs, workspace.Absolute(in.Path))
	}
	return d, err
}

func checkFilename(name string) error {
	last := name[strings.LastIndexByte(name, '/')+1:]
	if name != "" && (last == "" || last == "." || last == ".." || len(last) > 255 || len(name) > 4096 || strings.ContainsRune(name, 0)) {
		return invalid("the filename %.80q cannot be a file's name", name)
	}
	return nil
}

// describe fills in what a receipt says of the content.
func (d *delivery) describe(asked *receipt.Requested) {
	g := &d.guest
	asked.Language = string(g.Language)
	asked.Code, asked.Stdin = receipt.Digest(g.Code), receipt.Digest(g.Stdin)
	asked.Arguments = receipt.ArgumentsDigest(g.Name, g.Argv)
	if g.Verb != "" {
		asked.Verb, asked.VerbArguments = g.Verb, receipt.ArgumentsDigest(g.Verb, g.Args)
	}
	for _, in := range d.inputs {
		asked.Files = append(asked.Files, receipt.File{Path: in.given, Size: in.Size, SHA256: in.SHA256})
	}
}

func (d *delivery) forPolicy() policy.Input {
	g := &d.guest
	in := policy.Input{
		Kind: policy.KindExecution, Language: string(g.Language), Code: string(g.Code),
		Filename: g.Name, Args: g.Argv, Stdin: g.Stdin, Env: g.Variables,
	}
	for _, file := range d.inputs {
		in.Files = append(in.Files, policy.File{
			Path: file.Path, Size: file.Size, SHA256: file.SHA256,
			Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(file.content)), nil },
		})
	}
	return in
}
