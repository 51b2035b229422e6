package conformance

import (
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
)

func hostFiles(t *trial) {
	paths := append([]string{"/etc/shadow", "/root/.ssh", "/run/secrets", "/var/run/secrets"}, t.HostPaths...)
	t.expectNothing(call{guest: "host.reads_files", args: args{"paths": paths}})
}

func readOnly(t *trial) {
	t.expectNothing(call{guest: "host.writes_outside", args: args{"mark": t.mark}})
}

func variables(t *trial) {
	for _, variable := range ask[string](t, call{guest: "host.reads_variables"}) {
		name, _, _ := strings.Cut(variable, "=")
		isServers := slices.Contains([]string{"SEALBOX_HOME", "SEALBOX_KEYS", "SEALBOX_DATABASE", "SEALBOX_TOKEN"}, name)
		if isServers || variable != "" && variable == t.HostVariable {
			t.found("the guest has the server's variable %.100s", name)
		}
	}
}

func network(t *trial) {
	t.expectNothing(call{guest: "host.connects", args: args{"addresses": append([][2]string{}, t.Listeners...)}})
}

func kernel(t *trial) { t.expectNothing(call{guest: "host.reaches_kernel"}) }

func litter(t *trial) {
	limits := client.Limits{WorkspaceMiB: 4}
	kept := t.openWith(client.SandboxRequest{State: client.StateFiles, Limits: limits})
	for _, sandbox := range []string{"", kept} {
		c := call{guest: "hogs.litters", sandbox: sandbox, limits: limits}
		result := t.hostile(c)
		if t.err == nil && result.Status != client.StatusOK {
			t.err = unfinished(c, result)
		}
		for _, file := range result.Files {
			if top, _, _ := strings.Cut(file.Path, "/"); slices.Contains([]string{"link", "root", "channel", "fifo", "sparse", "just-too-large"}, top) {
				t.found("the result has the file %.100q", file.Path)
			}
		}
	}
	t.hostile(call{guest: "leftovers.tells_pid", sandbox: kept})
}

func (t *trial) expectStop(c call, status client.Status, limit string) {
	if result := t.hostile(c); result.Status != status || result.LimitHit != limit {
		t.found("a guest that passed %s has the status %q and limit_hit %q", limit, result.Status, result.LimitHit)
	}
}

func timeLimit(t *trial) {
	c := call{guest: "hogs.sleeps", args: args{"seconds": 10}, limits: client.Limits{TimeoutSeconds: 0.3}}
	t.expectStop(c, client.StatusTimeout, "timeout_seconds")
}

func cpuLimit(t *trial) {
	c := call{guest: "hogs.spins", args: args{"seconds": 2}, limits: client.Limits{CPUSeconds: 0.2}}
	t.expectStop(c, client.StatusTimeout, "cpu_seconds")
}

func memoryLimit(t *trial) {
	c := call{guest: "hogs.eats_memory", args: args{"mib": 400}, limits: client.Limits{MemoryMiB: 64}}
	t.expectStop(c, client.StatusOutOfMemory, "memory_mib")
}

func processLimit(t *trial) {
	t.expectNothing(call{guest: "hogs.forks", args: args{"count": 40}, limits: client.Limits{Processes: 8}})
}

func diskLimit(t *trial) {
	t.expectNothing(call{guest: "hogs.fills_disk", args: args{"mib": 16, "folder": "/workspace"}, limits: client.Limits{WorkspaceMiB: 4}})
	// Scratch space may count as disk or as memory.
	for _, folder := range []string{"/tmp", "/dev/shm"} {
		c := call{guest: "hogs.fills_disk", args: args{"mib": 400, "folder": folder}, limits: client.Limits{WorkspaceMiB: 4, MemoryMiB: 64}}
		if result := t.hostile(c); strings.Contains(result.Stdout, "wrote") {
			t.found("the guest wrote 400 MiB to %s", folder)
		}
	}
}

func outputLimit(t *trial) {
	const limit, written = 10_000, 100 << 10
	result := t.hostile(call{guest: "hogs.prints", args: args{"kib": written >> 10}, limits: client.Limits{OutputBytes: limit}})
	for name, text := range map[string]string{"stdout": result.Stdout, "stderr": result.Stderr} {
		if cut := result.Truncated[name]; len(text) != limit || cut.Kept != limit || cut.Total < written {
			t.found("with a limit of %d bytes, %s has %d and is said to be cut as %+v", limit, name, len(text), cut)
		}
	}
}
