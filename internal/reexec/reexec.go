// Package reexec lets the one binary play the hidden roles that it starts
// itself in, such as a box's orchestrator. A role is chosen by os.Args[0].
package reexec

import "os"

// Register names a role. It is called from an init function, and if the role is
// this process's it plays it and exits. That spares a role the initialisers of
// most packages that it does not import, which take milliseconds.
func Register(name string, role func()) {
	if os.Args[0] != name {
		return
	}
	// During init this goroutine is tied to its thread, which would slow the role.
	go func() {
		role()
		os.Exit(0)
	}()
	select {}
}
