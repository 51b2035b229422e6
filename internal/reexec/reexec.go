// Package reexec lets the one binary play the hidden roles that it starts
// itself in, such as a box's orchestrator. A role is chosen by os.Args[0].
package reexec

import "os"

var roles = map[string]func(){}

// Register names a role. It is called from init functions.
func Register(name string, role func()) {
	roles[name] = role
}

// Run plays this process's role and exits, or returns if it has none.
func Run() {
	if role, ok := roles[os.Args[0]]; ok {
		role()
		os.Exit(0)
	}
}
