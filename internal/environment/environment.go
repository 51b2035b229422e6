// Package environment finds a Python with its packages and describes what a
// box must show of it. It never runs a package's code.
package environment

import (
	"context"
	"path"
	"strings"
)

// Environment is a Python with its packages, and perhaps a Node.js with its own.
type Environment struct {
	Name    string
	Python  string // the interpreter's path, as a guest sees it
	Version string // such as 3.12.1
	Library string // the name of its folder below lib: python3.12, or python3.14t if it is free-threaded
	Digest  string // lower-case hex SHA-256; changes when an interpreter or a package does

	// Root is an unpacked image that stands in for the host's system folders,
	// or empty for the host's own.
	Root string
	// Paths are the files and folders that a guest sees read-only, besides the
	// system's. They are below Root, if there is one, and have no link in them.
	// A guest finds each at its GuestPath.
	Paths []string
	// Links are the symbolic links that lead to those, with their targets.
	Links map[string]string
	// Variables are the NAME=value pairs that the interpreter needs, PATH among them.
	Variables []string
	Packages  []Package
	Node      *Node // nil if a guest would find no Node.js
	// Wrappers are shell scripts, by the names of the commands that they stand in front of.
	Wrappers map[string]string

	stamps stamps
	reload func(context.Context) (*Environment, error)
}

// Package is an installed distribution.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// Stale reports whether a file that e was described from has changed. It costs
// a few stat calls for each package.
func (e *Environment) Stale() bool { return e.stamps.changed() }

// Reload describes the environment as it is now. The digest may be the same.
func (e *Environment) Reload(ctx context.Context) (*Environment, error) {
	if e.reload == nil {
		return e, nil
	}
	fresh, err := e.reload(ctx)
	if err != nil {
		return nil, err
	}
	fresh.Name = e.Name
	return fresh, nil
}

// SystemFolders returns the folders that every guest sees, of an image's root or,
// if that is empty, of the host. Of the host's /usr that is what programs need:
// operators keep settings, sources and whole applications in the rest.
func SystemFolders(root string) []string {
	folders := []string{"/bin", "/sbin", "/lib", "/lib64"}
	if root != "" {
		return append(folders, "/usr")
	}
	for _, name := range []string{"bin", "sbin", "lib", "lib64", "libexec", "include", "share"} {
		folders = append(folders, "/usr/"+name, "/usr/local/"+name)
	}
	return folders
}

// Aside is where a box keeps the parts of an environment whose own paths lie in
// a place that a guest can write.
const Aside = "/.sealbox/host"

// Aliases is a folder of a box that comes last on PATH. It makes `python` work
// where only python3 is installed.
const Aliases = "/.sealbox/aliases"

// GuestPath returns where a guest finds one of an environment's Paths. That is
// the same path, except below /workspace, which holds a guest's files alone.
func GuestPath(hostPath string) string {
	if Within("/workspace", hostPath) {
		return path.Join(Aside, hostPath)
	}
	return hostPath
}

// Within reports whether a clean, absolute path is folder or lies below it.
func Within(folder, name string) bool {
	rest, ok := strings.CutPrefix(name, strings.TrimSuffix(folder, "/"))
	return ok && (rest == "" || rest[0] == '/')
}
