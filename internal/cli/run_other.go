//go:build !linux

package cli

import (
	"context"
	"errors"

	"github.com/sealbox-dev/sealbox/client"
)

var errNeedsLinux = errors.New("sandboxes need Linux; use --server URL to run on a machine that has it")

func (f *runFlags) local(context.Context, client.Request, outputs) (*client.Execution, error) {
	return nil, errNeedsLinux
}
