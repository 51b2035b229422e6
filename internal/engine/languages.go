package engine

import (
	"cmp"
	"context"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/inside/runner/javascript"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

// CheckLanguage refuses a language that no environment runs.
func CheckLanguage(language string) error {
	switch language {
	case client.Python, client.Bash, client.JavaScript, client.TypeScript:
		return nil
	}
	return problem.Invalid("the language %.40q is not supported: use python, bash, javascript or typescript", language)
}

// CheckRuns refuses a language that an environment does not run. An empty name is the default's.
func (e *Engine) CheckRuns(ctx context.Context, environment, language string) error {
	if !guest.Language(language).UsesNode() {
		return CheckLanguage(language)
	}
	_, err := e.nodeFor(ctx, environment, guest.Language(language))
	return err
}

// nodeFor returns the path of the Node.js that runs a language in an environment.
func (e *Engine) nodeFor(ctx context.Context, name string, language guest.Language) (string, error) {
	name = cmp.Or(name, pool.DefaultEnvironment)
	env, err := e.catalog.Lookup(ctx, name)
	switch {
	case err != nil:
		return "", err
	case env.Node == nil:
		return "", problem.Invalid("%s needs Node.js, and the environment %q has none: install it in /usr/bin or /usr/local/bin of the server "+
			"or of its image, or use an environment made by `sealbox env create NAME --node PATH`", language, name)
	case language == guest.TypeScript && !env.Node.MayStripTypes():
		return "", problem.Invalid("typescript needs a Node.js that strips types (22.18, 23.6 or later), and the environment %q has %s: "+
			"upgrade it, or use an environment made by `sealbox env create NAME --node PATH`", name, env.Node.Version)
	}
	return env.Node.Path, nil
}

// findNode completes a call that Node.js is to run.
func (x *execution) findNode(ctx context.Context) error {
	asked := &x.job.Asked
	path, err := x.engine.nodeFor(ctx, asked.Environment, x.guest.Language)
	x.guest.Node = &guest.Node{
		Path: path, Runner: javascript.Files(), MemoryMiB: asked.Limits.MemoryMiB, NameVariables: asked.State == client.StateVariables,
	}
	return err
}
