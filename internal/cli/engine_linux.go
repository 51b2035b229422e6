package cli

import (
	"context"
	"fmt"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/gvisor"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/namespaces"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/pool"
)

// localTenant owns the calls that come from this machine's command line.
const localTenant = "local"

// config returns what the flags and the home say of an engine. Its Signer is
// the ring, and its Backend is for the engine to close.
func (f *engineFlags) config(ctx context.Context, h home.Home) (config engine.Config, ring *keys.Ring, err error) {
	config = engine.Config{EnvironmentDir: h.Environments(), CacheDir: h.Cache()}
	if f.policy != "" {
		if config.Policy, err = policy.Load(f.policy); err != nil {
			return config, nil, err
		}
	}
	if ring, err = keys.Open(h.Keys()); err != nil {
		return config, nil, err
	}
	config.Signer = ring
	if f.backend == "kubernetes" {
		return config, ring, f.usePods(ctx, &config)
	}
	if config.Environment, err = f.environment(ctx, h); err != nil {
		return config, nil, err
	}
	config.Backend, err = openBackend(f.backend, h)
	return config, ring, err
}

func (f *engineFlags) environment(ctx context.Context, h home.Home) (*environment.Environment, error) {
	if f.env != "" && f.env != pool.DefaultEnvironment {
		return environment.Load(h.Environments(), f.env)
	}
	return environment.Find(ctx, f.python, h.Cache())
}

func openBackend(name string, h home.Home) (box.Backend, error) {
	options := jail.Options{Hide: []string{string(h), h.Keys()}}
	switch name {
	case "namespaces":
		return namespaces.New(options)
	case "gvisor":
		return gvisor.New(options)
	}
	return nil, fmt.Errorf("there is no backend named %q: use namespaces, gvisor or kubernetes", name)
}
