package policy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
)

const (
	// maxText is the most of stdin, and of all files together, that rules can read.
	maxText = 32 << 20
	// maxCost lets a rule match a long pattern against maxText bytes.
	maxCost = 250_000_000
	// maxTime is for all rules together. CEL's cost counts a step of a loop
	// and ten bytes of a string alike, so the cost alone bounds loops poorly.
	maxTime = 5 * time.Second
)

type rule struct {
	name    string
	message string
	deny    cel.Program
}

var fileType = cel.ObjectType("policy.File")

// variables are what a rule can name.
var variables = map[string]struct {
	kind  *cel.Type
	value func(*facts) any
}{
	"kind":        {cel.StringType, func(f *facts) any { return f.Kind }},
	"language":    {cel.StringType, func(f *facts) any { return f.Language }},
	"code":        {cel.StringType, func(f *facts) any { return f.Code }},
	"imports":     {cel.ListType(cel.StringType), func(f *facts) any { return f.imports() }},
	"filename":    {cel.StringType, func(f *facts) any { return f.Filename }},
	"args":        {cel.ListType(cel.StringType), func(f *facts) any { return f.Args }},
	"stdin":       {cel.StringType, func(f *facts) any { return f.stdin() }},
	"stdin_size":  {cel.IntType, func(f *facts) any { return len(f.Stdin) }},
	"env":         {cel.MapType(cel.StringType, cel.StringType), func(f *facts) any { return f.Env }},
	"files":       {cel.ListType(fileType), func(f *facts) any { return f.uploads() }},
	"allow":       {cel.ListType(cel.StringType), func(f *facts) any { return f.Allow }},
	"secrets":     {cel.ListType(cel.StringType), func(f *facts) any { return f.Secrets }},
	"tools":       {cel.ListType(cel.StringType), func(f *facts) any { return f.Tools }},
	"tenant":      {cel.StringType, func(f *facts) any { return f.Tenant }},
	"subject":     {cel.StringType, func(f *facts) any { return f.Subject }},
	"state":       {cel.StringType, func(f *facts) any { return f.State }},
	"environment": {cel.StringType, func(f *facts) any { return f.Environment }},
}

var language = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		ext.NativeTypes(reflect.TypeFor[File](), ext.ParseStructTags(true)),
		ext.Strings(),
		ext.Sets(),
		cel.ExtendedValidations(),
		cel.Function("text", cel.MemberOverload("upload_text", []*cel.Type{fileType}, cel.StringType, cel.UnaryBinding(uploadText))),
	}
	for name, variable := range variables {
		options = append(options, cel.Variable(name, variable.kind))
	}
	return cel.NewEnv(options...)
})

// An expressionError is a fault in a rule, at a line counted from the rule's first.
type expressionError struct {
	line    int
	message string
}

func (e *expressionError) Error() string { return e.message }

func compile(expression string) (cel.Program, error) {
	env, err := language()
	if err != nil {
		return nil, err
	}
	tree, issues := env.Compile(expression)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		message := strings.TrimSuffix(first.Message, " (in container '')")
		return nil, &expressionError{max(first.Location.Line(), 1), message}
	}
	if !tree.OutputType().IsExactType(cel.BoolType) {
		return nil, fmt.Errorf("deny must be true or false, and this is of type %s", tree.OutputType())
	}
	return env.Program(tree, cel.EvalOptions(cel.OptOptimize), cel.CostLimit(maxCost), cel.InterruptCheckFrequency(1))
}

func (p *Policy) applyRules(ctx context.Context, seen *facts) Decision {
	ctx, cancel := context.WithTimeout(ctx, maxTime)
	defer cancel()
	for _, r := range p.rules {
		err := ctx.Err()
		var verdict ref.Val
		if err == nil {
			verdict, _, err = r.deny.ContextEval(ctx, seen)
		}
		switch {
		case err != nil:
			return Decision{Rule: r.name, Message: explain(err), Failed: true, Cause: err}
		case verdict != types.False:
			return Decision{Rule: r.name, Message: r.message}
		}
	}
	return Decision{Allowed: true}
}

var errTooMuchText = fmt.Errorf("rules can read at most %d MiB of stdin, and as much of files", maxText>>20)

func explain(err error) string {
	if errors.Is(err, errTooMuchText) {
		return errTooMuchText.Error()
	}
	return "the rule could not be evaluated for this input"
}

// facts are an input as rules see it. What is costly is worked out once, and
// only if a rule asks.
type facts struct {
	Input
	imports  func() []string
	stdin    func() any
	uploads  func() []*File
	textLeft int64
}

func newFacts(in Input) *facts {
	f := &facts{Input: in, textLeft: maxText}
	f.imports = sync.OnceValue(func() []string {
		switch in.Language {
		case "bash":
			return []string{}
		case "javascript", "typescript":
			return nodeImports(in.Code)
		}
		return Imports(in.Code)
	})
	f.stdin = sync.OnceValue(func() any {
		if len(in.Stdin) > maxText {
			return types.WrapErr(errTooMuchText)
		}
		return asText(in.Stdin)
	})
	f.uploads = sync.OnceValue(func() []*File {
		uploads := make([]*File, len(in.Files))
		for i, file := range in.Files {
			file.text = sync.OnceValue(func() ref.Val { return f.read(file) })
			uploads[i] = &file
		}
		return uploads
	})
	return f
}

// ResolveName implements interpreter.Activation.
func (f *facts) ResolveName(name string) (any, bool) {
	if variable, ok := variables[name]; ok {
		return variable.value(f), true
	}
	return nil, false
}

// Parent implements interpreter.Activation.
func (*facts) Parent() interpreter.Activation { return nil }

func (f *facts) read(file File) ref.Val {
	if file.Size > f.textLeft {
		return types.WrapErr(errTooMuchText)
	}
	f.textLeft -= file.Size
	source, err := file.Open()
	if err != nil {
		return types.WrapErr(err)
	}
	defer source.Close()
	content := make([]byte, file.Size)
	if _, err := io.ReadFull(source, content); err != nil {
		return types.WrapErr(err)
	}
	return asText(content)
}

func asText(content []byte) types.String {
	return types.String(strings.ToValidUTF8(string(content), "\uFFFD"))
}

func uploadText(value ref.Val) ref.Val {
	if file, ok := value.Value().(*File); ok && file.text != nil {
		return file.text()
	}
	return types.NewErr("text() needs one of files")
}
