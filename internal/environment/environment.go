// Package environment finds a Python with its packages and describes what a
// box must show of it.
package environment

// Environment is a Python with its packages.
type Environment struct {
	Name    string
	Python  string // the interpreter's path, as a guest sees it
	Version string // such as 3.12.1
	Digest  string // lower-case hex SHA-256; changes when the interpreter or a package does

	// Root is an unpacked image that stands in for the host's system folders,
	// or empty for the host's own.
	Root string
	// Paths are the host's folders that a guest sees read-only, at the same paths.
	Paths []string
	// Variables are the NAME=value pairs that the interpreter needs, PATH among them.
	Variables []string
	Packages  []Package
}

// Package is an installed distribution.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}
