package engine

import (
	"cmp"
	"math"
	"runtime"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
)

// Past these, a limit would overflow as nanoseconds or bytes.
const (
	mostSeconds = 1e9
	mostMiB     = 1 << 40
)

// checkLimits refuses what is negative, or above a ceiling's fields that are set.
func checkLimits(asked, ceiling client.Limits, whose string) error {
	for _, limit := range []struct {
		name                 string
		asked, ceiling, most float64
	}{
		{"timeout_seconds", asked.TimeoutSeconds, ceiling.TimeoutSeconds, mostSeconds},
		{"cpu_seconds", asked.CPUSeconds, ceiling.CPUSeconds, mostSeconds},
		{"memory_mib", float64(asked.MemoryMiB), float64(ceiling.MemoryMiB), mostMiB},
		{"processes", float64(asked.Processes), float64(ceiling.Processes), 1 << 22},
		{"workspace_mib", float64(asked.WorkspaceMiB), float64(ceiling.WorkspaceMiB), mostMiB},
		{"workspace_entries", float64(asked.WorkspaceEntries), float64(ceiling.WorkspaceEntries), 1 << 30},
		{"output_bytes", float64(asked.OutputBytes), float64(ceiling.OutputBytes), 1 << 60},
	} {
		switch {
		case limit.asked < 0 || math.IsNaN(limit.asked):
			return invalid("limits.%s must be above zero", limit.name)
		case limit.ceiling > 0 && limit.asked > limit.ceiling:
			return invalid("limits.%s is %.15g, above %s of %.15g", limit.name, limit.asked, whose, limit.ceiling)
		case limit.asked > limit.most:
			return invalid("limits.%s is %.15g, above the %.15g that can be enforced", limit.name, limit.asked, limit.most)
		}
	}
	return nil
}

// fill gives each unset limit its value in defaults.
func fill(l, defaults client.Limits) client.Limits {
	return client.Limits{
		TimeoutSeconds:   cmp.Or(l.TimeoutSeconds, defaults.TimeoutSeconds),
		CPUSeconds:       cmp.Or(l.CPUSeconds, defaults.CPUSeconds),
		MemoryMiB:        cmp.Or(l.MemoryMiB, defaults.MemoryMiB),
		Processes:        cmp.Or(l.Processes, defaults.Processes),
		WorkspaceMiB:     cmp.Or(l.WorkspaceMiB, defaults.WorkspaceMiB),
		WorkspaceEntries: cmp.Or(l.WorkspaceEntries, defaults.WorkspaceEntries),
		OutputBytes:      cmp.Or(l.OutputBytes, defaults.OutputBytes),
	}
}

// Clamp lowers each limit to the ceiling's, where that is set.
func Clamp(l, ceiling client.Limits) client.Limits {
	ceiling = fill(ceiling, l)
	return client.Limits{
		TimeoutSeconds:   min(l.TimeoutSeconds, ceiling.TimeoutSeconds),
		CPUSeconds:       min(l.CPUSeconds, ceiling.CPUSeconds),
		MemoryMiB:        min(l.MemoryMiB, ceiling.MemoryMiB),
		Processes:        min(l.Processes, ceiling.Processes),
		WorkspaceMiB:     min(l.WorkspaceMiB, ceiling.WorkspaceMiB),
		WorkspaceEntries: min(l.WorkspaceEntries, ceiling.WorkspaceEntries),
		OutputBytes:      min(l.OutputBytes, ceiling.OutputBytes),
	}
}

// callLimits returns the limits in force for a call. A one-shot's sandbox has none.
func (c *Config) callLimits(asked, sandbox client.Limits, longest bool) (client.Limits, error) {
	if err := cmp.Or(checkLimits(asked, sandbox, "the sandbox's limit"), checkLimits(asked, c.Max, "the server's limit")); err != nil {
		return client.Limits{}, err
	}
	limits := fill(asked, sandbox)
	if longest {
		limits.TimeoutSeconds = cmp.Or(limits.TimeoutSeconds, c.Max.TimeoutSeconds)
	}
	limits = fill(limits, c.Defaults)
	limits.CPUSeconds = cmp.Or(limits.CPUSeconds, c.Max.CPUSeconds)
	return Clamp(limits, c.Max), nil // a sandbox may be older than the server's settings
}

// sandboxLimits fixes the sizes that a sandbox is built with. Times and output
// stay open, for its calls to choose, unless they were asked for.
func (c *Config) sandboxLimits(asked client.Limits) (client.Limits, error) {
	d := c.Defaults
	sizes := client.Limits{MemoryMiB: d.MemoryMiB, Processes: d.Processes, WorkspaceMiB: d.WorkspaceMiB, WorkspaceEntries: d.WorkspaceEntries}
	return fill(asked, sizes), checkLimits(asked, c.Max, "the server's limit")
}

func boxLimits(l client.Limits) box.Limits {
	// More than every processor can use before the timeout.
	unbounded := min((l.TimeoutSeconds+2)*float64(max(runtime.NumCPU(), 256)), mostSeconds)
	return box.Limits{
		Timeout:          seconds(l.TimeoutSeconds),
		CPU:              seconds(cmp.Or(l.CPUSeconds, unbounded)),
		MemoryBytes:      l.MemoryMiB * mib,
		Processes:        l.Processes,
		WorkspaceBytes:   l.WorkspaceMiB * mib,
		WorkspaceEntries: l.WorkspaceEntries,
		OutputBytes:      l.OutputBytes,
	}
}

func seconds(s float64) time.Duration { return max(time.Duration(s*float64(time.Second)), 1) }
