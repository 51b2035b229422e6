package receipt

import (
	"iter"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Limits bound a call or a sandbox. In a request, zero means the default.
type Limits struct {
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty"`
	CPUSeconds     float64 `json:"cpu_seconds,omitempty"`
	MemoryMiB      int64   `json:"memory_mib,omitempty"`
	Processes      int     `json:"processes,omitempty"`
	WorkspaceMiB   int64   `json:"workspace_mib,omitempty"`
	OutputBytes    int64   `json:"output_bytes,omitempty"`

	WorkspaceEntries int `json:"workspace_entries,omitempty"` // files, folders and links

	ToolWaitSeconds float64 `json:"tool_wait_seconds,omitempty"` // in all, with any call of a tool unanswered
}

var limitNames = func() (names []string) {
	for field := range reflect.TypeFor[Limits]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}()

// LimitNames yields each limit's name in JSON, as a Result's LimitHit has it.
func LimitNames() iter.Seq[string] { return slices.Values(limitNames) }

func (l *Limits) field(name string) reflect.Value {
	return reflect.ValueOf(l).Elem().Field(slices.Index(limitNames, name))
}

// Get returns a limit. It panics unless the name is one of LimitNames.
func (l *Limits) Get(name string) float64 {
	field := l.field(name)
	if field.CanInt() {
		return float64(field.Int())
	}
	return field.Float()
}

// Set sets a limit. It panics unless the name is one of LimitNames.
func (l *Limits) Set(name string, value float64) {
	if field := l.field(name); field.CanInt() {
		field.SetInt(int64(value))
	} else {
		field.SetFloat(value)
	}
}

// Timeout returns TimeoutSeconds as a duration.
func (l Limits) Timeout() time.Duration {
	return time.Duration(l.TimeoutSeconds * float64(time.Second))
}

// ToolWait returns ToolWaitSeconds as a duration.
func (l Limits) ToolWait() time.Duration {
	return time.Duration(l.ToolWaitSeconds * float64(time.Second))
}
