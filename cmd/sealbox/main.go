// Sealbox runs Python in a sandbox, and signs what it saw.
package main

import (
	"os"

	"github.com/sealbox-dev/sealbox/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
