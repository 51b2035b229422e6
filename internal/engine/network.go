package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// maxSecrets bounds those of one sandbox, as each request to a host reads them all.
const maxSecrets = 32

// completeEgress gives the way out its mirrors, and lets it find secrets if there is a store that can keep them.
func (c *Config) completeEgress() (err error) {
	c.Egress.Log = c.Log
	c.Egress.Complete()
	c.Egress.Services, err = c.Sources.Services(&c.Egress)
	db := c.Store
	if err != nil || db == nil || !db.HasKey() {
		return err
	}
	c.Egress.Authority = sync.OnceValues(func() (*egress.Authority, error) { return egress.NewAuthority(db.Sign("egress authority")) })
	c.Egress.Secret = func(ctx context.Context, tenant, name string) (egress.Secret, bool, error) {
		found, err := db.Secret(ctx, tenant, name)
		if errors.Is(err, store.ErrNotFound) {
			return egress.Secret{}, false, nil
		}
		return egress.Secret{Host: found.Host, Header: found.Header, Value: string(found.Value)}, err == nil, err
	}
	return nil
}

// Allowed returns the most that a principal may ask for: the operator's rules, as far as their token has them.
func (e *Engine) Allowed(who Principal) egress.Rules {
	if who.Allow == nil {
		return e.config.Egress.Allow
	}
	narrower, _ := egress.ParseRules(*who.Allow) // a list that does not parse allows nothing
	return e.config.Egress.Allow.Within(narrower)
}

// grant checks a request for a way out. headers are secrets that come with it.
func (e *Engine) grant(ctx context.Context, who Principal, asked client.Network, headers []egress.Secret) (egress.Grant, error) {
	switch secrets := len(asked.Secrets) + len(headers); {
	case len(asked.Allow) == 0 && len(asked.Secrets) == 0:
		return egress.Grant{}, nil
	case len(asked.Allow) > egress.MaxRules || secrets > maxSecrets:
		return egress.Grant{}, problem.Invalid("a network can have up to %d rules and %d secrets", egress.MaxRules, maxSecrets)
	case len(asked.Allow) == 0:
		return egress.Grant{}, problem.Invalid("a secret does not allow its host: add that to network.allow")
	case e.config.Backend.Shape().NoNetwork:
		return egress.Grant{}, problem.Invalid("a network needs a network namespace for each sandbox, which a Pod with one sandbox cannot make: set sandboxesPerPod above 1")
	case secrets > 0 && e.config.Egress.Secret == nil:
		return egress.Grant{}, problem.Invalid("secrets need `sealbox serve`")
	}
	rules, err := egress.ParseRules(asked.Allow)
	if err != nil {
		return egress.Grant{}, problem.Invalid("network.allow: %v", err)
	}
	allowed := e.Allowed(who)
	for _, rule := range rules {
		if !allowed.Covers(rule) {
			return egress.Grant{}, problem.Invalid("network.allow asks for %q, which is more than the server or the token allows: see --allow", rule)
		}
	}
	for _, header := range headers {
		if err := header.Check(); err != nil {
			return egress.Grant{}, problem.Invalid("%v", err)
		}
	}
	for _, name := range asked.Secrets {
		if _, found, err := e.config.Egress.Secret(ctx, who.Tenant, name); err != nil {
			return egress.Grant{}, err
		} else if !found {
			return egress.Grant{}, problem.Invalid("the tenant has no secret named %.80q: see `sealbox secret set`", name)
		}
	}
	return egress.Grant{Allow: slices.Clone(asked.Allow), Secrets: slices.Clone(asked.Secrets), Headers: headers}, nil
}

// findNetwork works out a call's way out. A sandbox has what it was made with, as far as that is still allowed.
func (x *execution) findNetwork(ctx context.Context, stored egress.Grant) (err error) {
	e, who, asked, job := x.engine, x.call.Principal, x.call.Request.Network, &x.job
	switch {
	case x.call.Sandbox == "":
		job.Network, err = e.grant(ctx, who, asked, nil)
	case len(asked.Allow)+len(asked.Secrets) > 0:
		err = problem.Invalid("a sandbox's network is set when it is made, and a call cannot change it")
	case len(stored.Allow) > 0:
		if job.Network = stored.Within(e.Allowed(who)); x.sandbox != nil {
			x.sandbox.Narrow(job.Network.Rules())
		}
	}
	if len(job.Network.Allow) > 0 {
		job.Asked.Network = &client.Network{Allow: job.Network.Allow, Secrets: job.Network.SecretNames()}
	}
	return err
}

// withNetworkVariables puts those that the way out needs beneath the caller's.
func (x *execution) withNetworkVariables() map[string]string {
	if x.job.Asked.Network == nil {
		return x.guest.Variables
	}
	variables := x.engine.config.Egress.Variables(x.job.Network)
	maps.Copy(variables, x.guest.Variables)
	return variables
}

// inherited is the way out of a fork or a snapshot: no more than its maker may have, and no secret's value.
func (e *Engine) inherited(who Principal, from egress.Grant) egress.Grant {
	from.Headers = nil
	return from.Within(e.Allowed(who))
}
