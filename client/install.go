package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrNotInstalled is wrapped by Install's error if the sandbox lacks the rule, or the installer fails.
var ErrNotInstalled = errors.New("the packages were not installed")

// An InstallRequest names packages as their manager does, such as "pandas==2.2.3" or "zod@4".
type InstallRequest struct {
	Packages []string
	Manager  string // "pip", the default, or "npm"
	Limits   Limits
}

// Install adds packages to a sandbox that has the rule @pypi or @npm. If the installer fails, its result comes with the error.
func (c *Client) Install(ctx context.Context, sandbox string, req InstallRequest) (*Execution, error) {
	manager := cmp.Or(req.Manager, "pip")
	rule, known := map[string]string{"pip": "@pypi", "npm": "@npm"}[manager]
	switch {
	case !known:
		return nil, fmt.Errorf("the manager is pip or npm, not %q", manager)
	case len(req.Packages) == 0:
		return nil, errors.New("no package is named")
	}
	found, err := c.Sandbox(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(found.Network.Allow, rule) {
		return nil, fmt.Errorf("%w: %s needs a sandbox that was made with %q in Network.Allow", ErrNotInstalled, manager, rule)
	}
	run, err := c.RunIn(ctx, sandbox, Request{Language: Bash, Code: manager + ` install -- "$@"`, Args: req.Packages, Limits: req.Limits, InlineFiles: new(bool)})
	if err == nil && run.Status != StatusOK {
		err = fmt.Errorf("%w: %s ended as %s: %s", ErrNotInstalled, manager, run.Status, strings.TrimSpace(run.Stderr[max(0, len(run.Stderr)-2000):]))
	}
	return run, err
}
