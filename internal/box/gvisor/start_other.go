//go:build !linux

package gvisor

import (
	"context"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

// Start fails, as boxes need Linux.
func (*Backend) Start(context.Context, *environment.Environment) (*box.Conn, error) {
	return nil, jail.ErrNotLinux
}
