// Package jail is the outer wall that the local backends share. It starts this
// binary again, as a set-up stage that is PID 1 and root of new user, PID,
// mount, IPC, network and UTS namespaces, and gives that stage a box's root.
//
// No process of a jail has root's powers on the host, whoever started it. A jail
// dies with its server, and leaves no file or mount behind.
package jail

import "errors"

// ErrNotLinux is what a local backend says on any other system.
var ErrNotLinux = errors.New("sandboxes need Linux: run `sealbox serve` there, and reach it with --server URL")

// Options are those of a local backend.
type Options struct {
	// Hide lists host folders that no guest may see, such as the server's data,
	// in case they lie inside the system's folders or an environment's.
	Hide []string
}

// The protections that a jail probes.
const (
	ProtectionNamespaces = "box_namespaces"     // the box shares none with the host
	ProtectionRoot       = "read_only_root"     // and holds only what was planned
	ProtectionUser       = "separate_host_user" // the box's uids are not the server's
)
