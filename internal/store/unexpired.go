package store

import (
	"context"
	"time"
)

// UnexpiredSandboxes lists, by id, the sandboxes of all tenants that outlive now.
func (s *Store) UnexpiredSandboxes(ctx context.Context, now time.Time) ([]Sandbox, error) {
	return list(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes WHERE expires_at > $1 ORDER BY id`, millis(now))
}
