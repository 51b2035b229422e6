// Package cgroup bounds and counts what boxes and sandboxes use, on cgroup v1
// and v2. It works only beneath the cgroup that the server was started in, or
// in a login beneath a scope that it asks systemd for:
//
//	OWN/sealbox-server            v2: the server, as a parent may hold no process
//	OWN/sealbox-boxes-PID-RANDOM  all of one server's boxes; locked while it lives
//	    .../box-N                 one box; see [New]
//	    .../box-N/orchestrator    v2: the orchestrator and its zygotes
//	    .../box-N/NAME            one sandbox; see [Group.Child]
//
// Siblings have equal CPU weights, so a sandbox gets no more by running more
// processes, and all sandboxes together weigh no more than the server.
package cgroup
