package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/internal/box/kubernetes"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/pool"
)

// usePods sets an engine up for the kubernetes backend, whose one environment is its image.
func (f *engineFlags) usePods(ctx context.Context, config *engine.Config) error {
	if f.env != "" && f.env != pool.DefaultEnvironment {
		return errors.New("the kubernetes backend has no named environments: put the packages in the box image")
	}
	backend, err := kubernetes.New(version(), f.python)
	if err != nil {
		return err
	}
	if config.Environment, err = backend.Environment(ctx); err != nil {
		return errors.Join(err, backend.Close())
	}
	config.Backend, config.EnvironmentDir = backend, ""
	return nil
}

func boxPodCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "box-pod SERVER_KEY",
		Short:  "Be PID 1 of a box Pod, which the kubernetes backend starts",
		Hidden: true,
		Args:   checked(cobra.ExactArgs(1)),
		RunE:   func(_ *cobra.Command, args []string) error { return kubernetes.RunPod(args[0], version()) },
	}
}
