package cli

import (
	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/internal/box/kubernetes"
)

func boxPodCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "box-pod SERVER_KEY",
		Short:  "Be PID 1 of a box Pod, which the kubernetes backend starts",
		Hidden: true,
		Args:   checked(cobra.ExactArgs(1)),
		RunE:   func(_ *cobra.Command, args []string) error { return kubernetes.RunPod(args[0], version()) },
	}
}
