//go:build !linux

package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
)

// No server runs on this system, so it has no home to ask.

type homeFlags struct{}

func (homeFlags) add(*cobra.Command) {}

func askHome(context.Context, string, string, any) error {
	return errors.New("name the server: set SEALBOX_URL, or add --server URL")
}

func (o *operator) activity(cmd *cobra.Command) (report client.ActivityReport, err error) {
	err = o.ask(cmd.Context(), "GET", "/activity", &report)
	return report, err
}

func (o *operator) usage(cmd *cobra.Command, period client.Period) (report client.UsageReport, err error) {
	err = o.ask(cmd.Context(), "GET", "/usage?"+period.Query().Encode(), &report)
	return report, err
}
