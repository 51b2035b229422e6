// Package limits has the one list of the limits on a call or a sandbox.
package limits

import (
	"cmp"
	"math"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A Limit describes a field of client.Limits. Zero there means that it is not set.
type Limit struct {
	Name string // in JSON
	// Default and Max are those of a server with default settings.
	Default, Max float64
	// Fixed says that a sandbox has it from when it is made. The others are left for its calls to choose.
	Fixed bool

	most float64 // past it, the limit would overflow as nanoseconds or bytes

	Unit Unit
	// Flag is its name for `sealbox run`, if it applies there, and Setting for `sealbox serve`. About is for their help.
	Flag, Setting, About string
	// Advice is for a user whose call hit it, and is followed by "with --flag".
	Advice string
}

// A Unit is what a limit counts. That of a size is its bytes.
type Unit int

// The units.
const (
	Seconds Unit = -1
	Count   Unit = 0
	Bytes   Unit = 1
	MiB     Unit = 1 << 20
)

// All lists the limits.
var All = []Limit{{
	Name: "timeout_seconds", Unit: Seconds, Default: 30, Max: 3600, most: 1e9,
	Flag: "timeout", Setting: "timeout", About: "time of a call", Advice: "the code timed out; give it longer",
}, {
	Name: "cpu_seconds", Unit: Seconds, most: 1e9,
	Flag: "cpu", Setting: "cpu", About: "processor time of a call", Advice: "the code used up its CPU time; raise it",
}, {
	Name: "memory_mib", Unit: MiB, Default: 1024, Max: 4096, Fixed: true, most: 1 << 40,
	Flag: "memory", Setting: "memory", About: "memory of a sandbox", Advice: "the code ran out of memory; give it more",
}, {
	Name: "processes", Unit: Count, Default: 256, Max: 1024, Fixed: true, most: 1 << 22,
	Flag: "processes", Setting: "processes", About: "count of a sandbox's processes and threads",
	Advice: "the code reached its limit of processes; raise it",
}, {
	Name: "workspace_mib", Unit: MiB, Default: 1024, Max: 4096, Fixed: true, most: 1 << 40,
	Flag: "disk", Setting: "workspace", About: "size of a workspace", Advice: "the workspace filled up; enlarge it",
}, {
	Name: "workspace_entries", Unit: Count, Default: 250_000, Max: 1e6, Fixed: true, most: 1 << 30,
	Flag: "entries", Setting: "workspace-entries", About: "count of a workspace's files, folders and links",
	Advice: "the workspace has as many files, folders and links as it may; allow more",
}, {
	Name: "output_bytes", Unit: Bytes, Default: 8 << 20, Max: 64 << 20, most: 1 << 52,
	Flag: "max-output", Setting: "output", About: "size of stdout, and of stderr",
}, {
	Name: "tool_wait_seconds", Unit: Seconds, Default: 300, Max: 3600, most: 1e9,
	Setting: "tool-wait", About: "time for which a call waits for its caller's tools",
}}

func each(value func(Limit) float64) (all client.Limits) {
	for _, l := range All {
		all.Set(l.Name, value(l))
	}
	return all
}

// Defaults returns the limits of a call on a server with default settings.
func Defaults() client.Limits { return each(func(l Limit) float64 { return l.Default }) }

// Max returns the most that a call may ask of a server with default settings.
func Max() client.Limits { return each(func(l Limit) float64 { return l.Max }) }

// Fill gives each limit that is not set its value in defaults.
func Fill(given, defaults client.Limits) client.Limits {
	return each(func(l Limit) float64 { return cmp.Or(given.Get(l.Name), defaults.Get(l.Name)) })
}

// Clamp lowers each limit to the ceiling's, where that is set.
func Clamp(given, ceiling client.Limits) client.Limits {
	return each(func(l Limit) float64 { return min(given.Get(l.Name), cmp.Or(ceiling.Get(l.Name), given.Get(l.Name))) })
}

// Check refuses what is negative, or above a ceiling's fields that are set. whose names the ceiling.
func Check(asked, ceiling client.Limits, whose string) error {
	for _, l := range All {
		switch value, most := asked.Get(l.Name), ceiling.Get(l.Name); {
		case value < 0 || math.IsNaN(value):
			return problem.Invalid("limits.%s must be above zero", l.Name)
		case most > 0 && value > most:
			return problem.Invalid("limits.%s is %.15g, above %s of %.15g", l.Name, value, whose, most)
		case value > l.most:
			return problem.Invalid("limits.%s is %.15g, above the %.15g that can be enforced", l.Name, value, l.most)
		}
	}
	return nil
}

// Room is what a workspace with these limits may hold.
func Room(l client.Limits) workspace.Usage {
	return workspace.Room(l.WorkspaceMiB<<20, l.WorkspaceEntries)
}
