package engine

import (
	"cmp"
	"context"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Call asks for one execution. Nothing in it may change until Execute returns.
type Call struct {
	Principal Principal
	Sandbox   string // empty for a one-shot
	Request   client.Request

	// Events is given the call's events in order, on Execute's goroutine. The
	// first is EventStarted, once the call has passed the policy and the queue.
	// However slow it is, the guest does not wait for it.
	Events func(Event)

	// IdempotencyKey makes the call outlive its context, and gives a repeat of
	// it the first result. A call that ended in an error is run again.
	IdempotencyKey string
	// Wait queues the call however long the queue is.
	Wait bool
	// Context runs a cell with other variables than the sandbox's own. The receipt covers it.
	Context *guest.Context
	// Pytest has pytest run a one-shot's code. The receipt covers it.
	Pytest bool

	// Detach signs each output file as omitted, and leaves its content in
	// Detached, for a door that delivers files outside the result's JSON.
	Detach bool
	// SaveFile, in a one-shot, is given each output file whatever its size. The
	// call waits for it, so it must not wait for a client.
	SaveFile func(path string, executable bool) (io.WriteCloser, error)
}

// maxThreads bounds the thread pools of numeric libraries, which would
// otherwise take a large machine's count of processors out of a call's limits.
const maxThreads = 4

// CPUs is the count of processors that a guest is told to use.
func CPUs() int { return min(runtime.GOMAXPROCS(0), maxThreads) }

// prepare checks a call, and works out what the guest is sent and what its
// receipt says was requested. Unless it fails, call done afterwards.
func (x *execution) prepare(ctx context.Context) (done func(), err error) {
	who, r := x.call.Principal, x.call.Request
	x.job.Asked = receipt.Requested{Tenant: who.Tenant, Subject: who.Subject, State: client.StateNone}
	if err := who.check(); err != nil {
		return nil, err
	}
	// The code and stdin are copied on their way to the box.
	copies := 3*(len(r.Code)+len(r.CodeBase64)) + 2*len(r.Stdin) + len(r.StdinBase64) + sandbox.EntryBytes*len(r.Files)
	if err := memory.Of(ctx).Take(ctx, memory.Body, int64(copies)); err != nil {
		return nil, err
	}
	settings, done := sandbox.Settings{Environment: cmp.Or(r.Environment, pool.DefaultEnvironment)}, func() {}
	if x.call.Sandbox != "" {
		s, state, err := x.engine.open(ctx, who, x.call.Sandbox)
		if err != nil {
			return nil, err
		}
		// Where the token keeps nothing, a one-shot with the sandbox's settings stands for it.
		if settings, done = s.Settings, s.Done; state != client.StateNone {
			x.sandbox, x.job.Asked.Sandbox, x.job.Asked.State = s, s.ID, state
		}
	}
	if err = x.unpack(&r, settings); err == nil {
		err = x.findNetwork(ctx, settings.Network)
	}
	if err == nil && x.guest.Language.UsesNode() {
		err = x.findNode(ctx)
	}
	if err == nil && x.sandbox == nil {
		x.job.Zygote = x.guest.Zygote(x.engine.config.Preload, nil)
		err = x.engine.sandboxes.CheckOneShot(ctx, &x.job)
	}
	if err != nil {
		done()
	}
	return done, err
}

func (x *execution) unpack(r *client.Request, settings sandbox.Settings) (err error) {
	config, job, asked := &x.engine.config, &x.job, &x.job.Asked
	live := asked.State == client.StateMemory
	job.Saves = asked.State == client.StateVariables && cmp.Or(r.Language, client.Python) == client.Python
	switch {
	case r.Environment != "" && r.Environment != settings.Environment:
		return problem.Invalid("the sandbox's environment is %q, and a call cannot change it", settings.Environment)
	case x.call.Context != nil && !live:
		return problem.Invalid("a context needs a memory sandbox")
	}
	if asked.Limits, err = config.ForCall(r.Limits, settings.Limits); err != nil {
		return err
	}
	x.guest = guest.Call{
		Code: r.CodeBytes(), Name: r.Filename, Language: guest.Language(cmp.Or(r.Language, client.Python)), Stdin: r.StdinBytes(),
		Variables: r.Env, Argv: r.Args, Cell: live || job.Saves, Rollback: settings.Rollback && live,
		Shared: !live && asked.State != client.StateNone,
		CPUs:   CPUs(), Context: x.call.Context,
	}
	g := &x.guest
	if len(settings.Env) > 0 {
		g.Variables, asked.SandboxVariables = maps.Clone(settings.Env), receipt.VariablesDigest(settings.Env)
		maps.Copy(g.Variables, r.Env)
	}
	if err := config.Bounds.check(r, g); err != nil {
		return err
	}
	if err := x.offerTools(r.Tools); err != nil {
		return err
	}
	if g.Cwd, err = sandbox.ParseCwd(r.Cwd); err != nil {
		return err
	}
	if job.Inputs, err = sandbox.ParseInputs(r.Files, config.Bounds.InlineBytes, asked.Limits); err != nil {
		return err
	}
	job.Cwd, job.IfGeneration, job.SaveFile, job.InlineBytes = g.Cwd, r.IfGeneration, x.call.SaveFile, config.Bounds.InlineBytes
	if r.InlineFiles != nil && !*r.InlineFiles {
		job.InlineBytes = -1
	}

	asked.Environment, asked.Language, asked.Nonce, asked.Cwd = settings.Environment, string(g.Language), r.Nonce, r.Cwd
	asked.Code, asked.Stdin = receipt.Digest(g.Code), receipt.Digest(g.Stdin)
	asked.Variables, asked.Arguments = receipt.VariablesDigest(r.Env), receipt.ArgumentsDigest(g.Name, g.Argv)
	if g.Pytest = x.call.Pytest; g.Pytest {
		asked.Verb = "pytest"
	}
	if c := g.Context; c != nil {
		asked.Verb = map[bool]string{false: "context.run", true: "context.reset"}[c.Reset]
		asked.VerbArguments = receipt.ArgumentsDigest(asked.Verb, []string{c.Name, c.Folder})
	}
	for _, in := range job.Inputs {
		g.Inputs = append(g.Inputs, workspace.Absolute(in.Path))
		asked.Files = append(asked.Files, receipt.File{Path: in.Given, Size: in.Size, SHA256: in.SHA256})
	}
	return nil
}

const maxVariables = 3 * mib / 2 // bytes of variables and arguments together; Linux allows about two

// check refuses a request that is malformed or too large. g is what was made of it.
func (b *Bounds) check(r *client.Request, g *guest.Call) error {
	extras := sizeOf(g.Variables) + 2*len(g.Variables)
	for _, arg := range g.Argv {
		extras += len(arg) + 1
	}
	name := r.Filename[strings.LastIndexByte(r.Filename, '/')+1:]
	switch {
	case r.Code != "" && len(r.CodeBase64) > 0:
		return problem.Invalid("give code or code_base64, not both")
	case r.Stdin != "" && len(r.StdinBase64) > 0:
		return problem.Invalid("give stdin or stdin_base64, not both")
	case int64(len(g.Code)) > b.CodeBytes:
		return problem.TooLarge(nil, "the code has %d bytes, above the limit of %d", len(g.Code), b.CodeBytes)
	case int64(len(g.Stdin)) > b.InlineBytes:
		return problem.TooLarge(nil, "stdin has %d bytes, above the limit of %d", len(g.Stdin), b.InlineBytes)
	case extras > maxVariables:
		return problem.TooLarge(nil, "env and args have %d bytes, above the limit of %d", extras, maxVariables)
	case len(g.Code)+len(g.Stdin) > channel.MaxCall-8*maxVariables:
		return problem.TooLarge(nil, "the code and stdin together are above the limit of %d bytes", channel.MaxCall-8*maxVariables)
	case slices.ContainsFunc(r.Args, func(arg string) bool { return strings.ContainsRune(arg, 0) }):
		return problem.Invalid("an item of args has a NUL byte")
	case r.Filename != "" && (name == "" || name == "." || name == ".." || len(name) > 255 || len(r.Filename) > 4096 || strings.ContainsRune(r.Filename, 0)):
		return problem.Invalid("the filename %.80q cannot be a file's name", r.Filename)
	}
	return cmp.Or(CheckLanguage(string(g.Language)), checkName("the nonce", r.Nonce), checkVariables(g.Language, g.Variables))
}

func checkVariables(language guest.Language, variables map[string]string) error {
	if err := guest.CheckVariables(language, variables); err != nil {
		return problem.Invalid("%v", err)
	}
	return nil
}

func sizeOf(pairs map[string]string) (size int) {
	for key, value := range pairs {
		size += len(key) + len(value)
	}
	return size
}
