package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/guest"
)

// DefaultEnvironment names the environment of a request that names none.
const DefaultEnvironment = "default"

// An environment is looked at again once the last look is a hundredth of the
// time that has passed, and at least each second.
const (
	recheckFactor = 100
	recheckMost   = time.Second
)

// A catalog remembers environments for a moment, to spare each call a look at the disk.
type catalog struct {
	config *Config

	mu    sync.Mutex
	known map[string]sighting
}

type sighting struct {
	env   *environment.Environment
	until time.Time
}

func newCatalog(config *Config) *catalog {
	return &catalog{config: config, known: map[string]sighting{DefaultEnvironment: {config.Environment, time.Now().Add(recheckMost)}}}
}

func (c *catalog) lookup(ctx context.Context, name string) (*environment.Environment, error) {
	if name == c.config.Environment.Name {
		name = DefaultEnvironment
	}
	now := time.Now()
	c.mu.Lock()
	last, seen := c.known[name]
	current := seen && now.Before(last.until)
	if seen && !current {
		c.known[name] = sighting{last.env, now.Add(recheckMost)} // others go on with it meanwhile
	}
	c.mu.Unlock()
	if current {
		return last.env, nil
	}

	env, err := c.find(ctx, name, last.env)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil:
		c.known[name] = sighting{env, time.Now().Add(min(recheckFactor*time.Since(now), recheckMost))}
		return env, nil
	case name == DefaultEnvironment:
		return last.env, nil // its boxes will say so if it is really gone
	case errors.Is(err, environment.ErrNotFound):
		delete(c.known, name)
		missing := invalid("there is no environment named %.64q", name)
		missing.Cause = ErrNoEnvironment
		return nil, missing
	}
	return nil, unavailable(err, "the environment could not be read")
}

// find returns an environment as it is now, given what it last was, if anything.
func (c *catalog) find(ctx context.Context, name string, last *environment.Environment) (*environment.Environment, error) {
	switch {
	case last != nil && !last.Stale():
		return last, nil
	case name == DefaultEnvironment:
		return last.Reload(context.WithoutCancel(ctx))
	case c.config.EnvironmentDir == "" || environment.CheckName(name) != nil:
		return nil, environment.ErrNotFound
	}
	return environment.Load(c.config.EnvironmentDir, name)
}

// preloadFor leaves out the usual libraries that an environment lacks, which
// may spare its boxes their second zygote.
func preloadFor(env *environment.Environment, wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(module string) bool {
		return slices.Contains(guest.DefaultPreload(), module) &&
			!slices.ContainsFunc(env.Packages, func(p environment.Package) bool { return strings.EqualFold(p.Name, module) })
	})
}

// Environment describes one environment. An empty name is the default's.
func (e *Engine) Environment(ctx context.Context, name string) (client.Environment, error) {
	if name == "" {
		name = DefaultEnvironment
	}
	env, err := e.catalog.lookup(ctx, name)
	if err != nil {
		return client.Environment{}, err
	}
	packages := make([]client.Package, len(env.Packages))
	for i, p := range env.Packages {
		packages[i] = client.Package(p)
	}
	return client.Environment{Name: name, Python: env.Version, Digest: env.Digest, Packages: packages}, nil
}

// Environments describes those that calls can name, the default first.
func (e *Engine) Environments(ctx context.Context) ([]client.Environment, error) {
	names := []string{DefaultEnvironment}
	if e.config.EnvironmentDir != "" {
		others, err := environment.List(e.config.EnvironmentDir)
		if err != nil {
			return nil, unavailable(err, "the environments could not be listed")
		}
		names = append(names, slices.DeleteFunc(others, func(name string) bool { return name == DefaultEnvironment })...)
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
