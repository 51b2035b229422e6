// Sealbox runs Python in a sandbox, and signs what it saw.
package main

import (
	"os"

	"github.com/sealbox-dev/sealbox/internal/cli"
	"github.com/sealbox-dev/sealbox/internal/reexec"
)

func main() {
	reexec.Run()
	os.Exit(cli.Main())
}
