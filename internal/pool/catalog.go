package pool

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

// DefaultEnvironment names the environment of a request that names none.
const DefaultEnvironment = "default"

// An environment is looked at again once the last look is a hundredth of the
// time that has passed, and at least each second.
const (
	recheckFactor = 100
	recheckMost   = time.Second
)

// A Catalog finds the environments that boxes are made from. It remembers each
// for a moment, to spare each call a look at the disk.
type Catalog struct {
	dir, defaultName string

	mu    sync.Mutex
	known map[string]sighting
}

type sighting struct {
	env   *environment.Environment
	until time.Time
}

// NewCatalog takes the default environment, and the folder of the named ones, which may be empty.
func NewCatalog(usual *environment.Environment, dir string) *Catalog {
	return &Catalog{dir: dir, defaultName: usual.Name, known: map[string]sighting{DefaultEnvironment: {usual, time.Now().Add(recheckMost)}}}
}

// Lookup returns an environment as it is now.
func (c *Catalog) Lookup(ctx context.Context, name string) (*environment.Environment, error) {
	if name == c.defaultName {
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
		return nil, problem.Invalid("there is no environment named %.64q", name)
	}
	return nil, problem.Unavailable(err, "the environment could not be read")
}

// find returns an environment as it is now, given what it last was, if anything.
func (c *Catalog) find(ctx context.Context, name string, last *environment.Environment) (*environment.Environment, error) {
	switch {
	case last != nil && !last.Stale():
		return last, nil
	case name == DefaultEnvironment:
		return last.Reload(context.WithoutCancel(ctx))
	case c.dir == "" || environment.CheckName(name) != nil:
		return nil, environment.ErrNotFound
	}
	return environment.Load(c.dir, name)
}

// preloadFor leaves out the usual libraries that an environment lacks, which
// may spare its boxes a zygote.
func preloadFor(env *environment.Environment, wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(module string) bool {
		return slices.Contains(guest.DefaultPreload(), module) &&
			!slices.ContainsFunc(env.Packages, func(p environment.Package) bool { return strings.EqualFold(p.Name, module) })
	})
}
