package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

// Environment describes one environment. An empty name is the default's.
func (e *Engine) Environment(ctx context.Context, name string) (client.Environment, error) {
	name = cmp.Or(name, pool.DefaultEnvironment)
	env, err := e.catalog.Lookup(ctx, name)
	if err != nil {
		return client.Environment{}, err
	}
	return DescribeEnvironment(name, env), nil
}

// DescribeEnvironment returns an environment as callers are told of it.
func DescribeEnvironment(name string, env *environment.Environment) client.Environment {
	listed := func(packages []environment.Package) []client.Package {
		all := make([]client.Package, len(packages))
		for i, p := range packages {
			all[i] = client.Package(p)
		}
		return all
	}
	described := client.Environment{Name: name, Python: env.Version, Digest: env.Digest, Packages: listed(env.Packages)}
	if env.Node != nil {
		described.Node = &client.Node{Version: env.Node.Version, Packages: listed(env.Node.Packages)}
	}
	return described
}

// Environments describes those that calls can name, the default first.
func (e *Engine) Environments(ctx context.Context) ([]client.Environment, error) {
	names := []string{pool.DefaultEnvironment}
	if e.config.EnvironmentDir != "" {
		others, err := environment.List(e.config.EnvironmentDir)
		if err != nil {
			return nil, problem.Unavailable(err, "the environments could not be listed")
		}
		names = append(names, slices.DeleteFunc(others, func(name string) bool { return name == pool.DefaultEnvironment })...)
	}
	var all []client.Environment
	for _, name := range names {
		env, err := e.Environment(ctx, name)
		if err != nil {
			e.config.Log.WarnContext(ctx, "an environment cannot be used", "name", name, "error", err)
			continue
		}
		all = append(all, env)
	}
	return all, nil
}
