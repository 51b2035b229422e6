// Package zygote embeds the trusted Python, which forks guests and confines them.
package zygote

import (
	"bytes"
	"embed"
	"io/fs"

	"github.com/sealbox-dev/sealbox/internal/inside/runner/python"
)

// Boot is the code that a zygote starts with.
//
//go:embed boot.py
var Boot []byte

//go:embed _sealbox_zygote/*.py
var files embed.FS

// Sources returns the path and the source of each module of the zygote and of
// the runner, with NULs between them.
func Sources() []byte {
	var parts [][]byte
	for _, folder := range []embed.FS{files, python.Files} {
		paths, _ := fs.Glob(folder, "*/*.py")
		nested, _ := fs.Glob(folder, "*/*/*.py")
		for _, path := range append(paths, nested...) {
			source, _ := folder.ReadFile(path)
			parts = append(parts, []byte(path), source)
		}
	}
	return bytes.Join(parts, []byte{0})
}
