package pool

import (
	"context"
	"time"

	"github.com/sealbox-dev/sealbox/internal/problem"
)

// pairPatience ends a wait for a second box while memory sandboxes keep all the rest.
const pairPatience = boxStartTimeout + time.Minute

// Pair runs a function that takes two leases. So few run at once that they
// cannot hold every box between them, each waiting for its second.
func (p *Pool) Pair(ctx context.Context, lease func(context.Context) error) error {
	if p.config.MaxBoxes*p.shape.Capacity < 2 {
		return problem.Invalid("tests need two sandboxes at once, and this server has room for one")
	}
	select {
	case p.halves <- struct{}{}:
		defer func() { <-p.halves }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, pairPatience, problem.Busy("no two boxes fell free: try again shortly"))
	defer cancel()
	return lease(ctx)
}
