// Package cli is the command line: one file for each command.
package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

// commands are those of every system. linuxCommands has the rest.
func commands() []*cobra.Command {
	return []*cobra.Command{
		runCommand(),
		shellCommand(),
		gradeCommand(),
		verifyCommand(),
		mcpCommand(),
		psCommand(),
		killCommand(),
		usageCommand(),
		keyCommand(),
		policyCommand(),
		versionCommand(),
	}
}

// Main runs the command line, and returns the exit code.
func Main() int {
	root := &cobra.Command{
		Use:           "sealbox",
		Short:         "Run Python in a sandbox, and get a signed receipt of what it did",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("sealbox {{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(append(commands(), linuxCommands()...)...)
	cmd, err := root.ExecuteC()
	if err != nil && cmd == root {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		err = usageError(root, fmt.Errorf("%s", cause))
	}
	return report(os.Stderr, cmd, err)
}

// group makes a command that only holds others, and refuses an unknown one.
func group(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  checked(cobra.NoArgs),
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(children...)
	return cmd
}

// checked adds the hint about --help to a check of a command's arguments.
func checked(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error { return usageError(cmd, check(cmd, args)) }
}

func usageError(cmd *cobra.Command, err error) error {
	return withHint(err, "see `"+cmd.CommandPath()+" --help`")
}
