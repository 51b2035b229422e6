// Package javascript embeds the part of the runner that Node.js runs. A guest
// begins as Python, whose package _sealbox.node starts script.cjs or cells.cjs.
// It shares a process with the caller's code, so nothing trusts it.
package javascript

import (
	"embed"
	"sync"
)

//go:embed *.cjs
var folder embed.FS

// Files returns each file as NAME=SOURCE.
var Files = sync.OnceValue(func() (files []string) {
	entries, _ := folder.ReadDir(".")
	for _, entry := range entries {
		source, _ := folder.ReadFile(entry.Name())
		files = append(files, entry.Name()+"="+string(source))
	}
	return files
})
