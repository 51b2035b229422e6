// Package python embeds the Python that runs inside a box. It imports only the
// standard library, as the orchestrator uses it.
package python

import (
	"bytes"
	"embed"
	"strings"
)

//go:embed _sealbox/*.py
var files embed.FS

// Boot returns the code that a zygote starts with.
func Boot() []byte {
	source, _ := files.ReadFile("_sealbox/boot.py")
	return source
}

// Sources returns each other module's name and source, with NULs between them.
func Sources() []byte {
	var parts [][]byte
	entries, _ := files.ReadDir("_sealbox")
	for _, entry := range entries {
		if entry.Name() != "boot.py" {
			source, _ := files.ReadFile("_sealbox/" + entry.Name())
			parts = append(parts, []byte(strings.TrimSuffix(entry.Name(), ".py")), source)
		}
	}
	return bytes.Join(parts, []byte{0})
}
