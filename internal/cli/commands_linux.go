package cli

import "github.com/spf13/cobra"

// linuxCommands are those that need boxes.
func linuxCommands() []*cobra.Command {
	return []*cobra.Command{
		boxPodCommand(),
		envCommand(),
		// one a line
		backupCommand(),
		doctorCommand(),
		localCommand(),
		restoreCommand(),
		secretCommand(),
		serveCommand(),
		tokenCommand(),
	}
}
