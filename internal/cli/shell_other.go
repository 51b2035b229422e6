//go:build !linux

package cli

import (
	"context"

	"github.com/sealbox-dev/sealbox/client"
)

func (f *shellFlags) withOwnServer(context.Context, func(*client.Client) error) error {
	return errNeedsLinux
}
