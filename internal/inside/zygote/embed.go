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

// Bundle returns all the source of the zygote and of the runner, in the form that boot.py describes.
func Bundle() []byte {
	parts := [][]byte{Boot}
	for _, folder := range []embed.FS{files, python.Files} {
		paths, _ := fs.Glob(folder, "*/*.py")
		nested, _ := fs.Glob(folder, "*/*/*.py")
		for _, path := range append(paths, nested...) {
			source, _ := folder.ReadFile(path)
			parts = append(parts, []byte(path), source)
		}
	}
	parts[1] = append([]byte("S"), parts[1]...)
	return bytes.Join(parts, []byte{0})
}
