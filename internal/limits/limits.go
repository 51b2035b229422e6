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
	Get  func(client.Limits) float64
	Set  func(*client.Limits, float64)
}

func of[N int | int64 | float64](field func(*client.Limits) *N, l Limit) Limit {
	l.Get = func(from client.Limits) float64 { return float64(*field(&from)) }
	l.Set = func(in *client.Limits, value float64) { *field(in) = N(value) }
	return l
}

// All lists the limits.
var All = []Limit{
	of(func(l *client.Limits) *float64 { return &l.TimeoutSeconds }, Limit{Name: "timeout_seconds", Default: 30, Max: 3600, most: 1e9}),
	of(func(l *client.Limits) *float64 { return &l.CPUSeconds }, Limit{Name: "cpu_seconds", most: 1e9}),
	of(func(l *client.Limits) *int64 { return &l.MemoryMiB }, Limit{Name: "memory_mib", Default: 1024, Max: 4096, Fixed: true, most: 1 << 40}),
	of(func(l *client.Limits) *int { return &l.Processes }, Limit{Name: "processes", Default: 256, Max: 1024, Fixed: true, most: 1 << 22}),
	of(func(l *client.Limits) *int64 { return &l.WorkspaceMiB }, Limit{Name: "workspace_mib", Default: 1024, Max: 4096, Fixed: true, most: 1 << 40}),
	of(func(l *client.Limits) *int { return &l.WorkspaceEntries }, Limit{Name: "workspace_entries", Default: 250_000, Max: 1e6, Fixed: true, most: 1 << 30}),
	of(func(l *client.Limits) *int64 { return &l.OutputBytes }, Limit{Name: "output_bytes", Default: 8 << 20, Max: 64 << 20, most: 1 << 52}),
}

func each(value func(Limit) float64) (all client.Limits) {
	for _, l := range All {
		l.Set(&all, value(l))
	}
	return all
}

// Defaults returns the limits of a call on a server with default settings.
func Defaults() client.Limits { return each(func(l Limit) float64 { return l.Default }) }

// Max returns the most that a call may ask of a server with default settings.
func Max() client.Limits { return each(func(l Limit) float64 { return l.Max }) }

// Fill gives each limit that is not set its value in defaults.
func Fill(given, defaults client.Limits) client.Limits {
	return each(func(l Limit) float64 { return cmp.Or(l.Get(given), l.Get(defaults)) })
}

// Clamp lowers each limit to the ceiling's, where that is set.
func Clamp(given, ceiling client.Limits) client.Limits {
	return each(func(l Limit) float64 { return min(l.Get(given), cmp.Or(l.Get(ceiling), l.Get(given))) })
}

// Check refuses what is negative, or above a ceiling's fields that are set. whose names the ceiling.
func Check(asked, ceiling client.Limits, whose string) error {
	for _, l := range All {
		switch value, most := l.Get(asked), l.Get(ceiling); {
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
