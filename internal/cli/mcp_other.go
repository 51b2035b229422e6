//go:build !linux

package cli

import (
	"context"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/mcp"
)

func (f *mcpFlags) local(context.Context, client.Functions, func(mcp.Service) error) error {
	return errNeedsLinux
}
