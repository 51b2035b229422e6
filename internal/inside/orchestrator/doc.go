// Package orchestrator is PID 1 of a box. It holds the channel, starts the
// zygotes, and watches guests from outside. It runs no guest code, and passes
// calls and reports through without reading them. It knows no language and no door.
//
// Read dispatch (what it can be asked), sandbox, call, dialogue, loan, process, relay, terminal, port,
// egress, freeze and budget (how it answers), zygote, init and guest (whom it talks to), and then platform.
//
// Beyond this module it imports only the standard library, x/sys and protobuf.
package orchestrator
