package workspace

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// Op says what a change does at its path.
type Op uint8

// The ops.
const (
	Put      Op = iota // the entry is there now; a file's content goes with it
	HardLink           // it is another name for the file at Target
	Touch              // a file has a new mode or time, and the same content
	Remove             // it is gone, with all that was below it
	Skip               // from a box: something is there that cannot be kept
	Forget             // to a box: the last change there was not stored, so send it again
)

// Why something is not kept. The first two are the names of limits.
const (
	ReasonBytes      = "workspace_mib"
	ReasonEntries    = "workspace_entries"
	ReasonSocket     = "socket"
	ReasonFIFO       = "fifo"
	ReasonLongPath   = "path_too_long" // of something in this folder
	ReasonAttributes = "extended_attributes"
	ReasonHome       = "home"     // see KeptWhenShared
	ReasonCache      = "cache"    // the same, where nothing of value goes
	ReasonReserved   = "reserved" // the environment is reached through this name
	ReasonReplaced   = "replaced" // by an upload or an input file
	ReasonUnreadable = "unreadable"
)

var reasons = []string{
	ReasonBytes, ReasonEntries, ReasonSocket, ReasonFIFO, ReasonLongPath, ReasonAttributes,
	ReasonHome, ReasonCache, ReasonReserved, ReasonUnreadable,
}

// A Change passes between the server and a box, in either direction.
type Change struct {
	Op Op
	Entry
	Reason string // for Skip
}

// HasContent reports whether Size bytes go with the change.
func (c Change) HasContent() bool { return c.Op == Put && c.Kind == File }

// Message returns the change as the channel carries it, without content.
func (c Change) Message() *channel.Change {
	m := &channel.Change{
		Op: uint32(c.Op), Path: []byte(c.Path), Kind: uint32(c.Kind), Mode: c.Mode, Target: []byte(c.Target), Reason: c.Reason,
		ModifiedSeconds: c.ModTime.Unix(), ModifiedNanos: uint32(c.ModTime.Nanosecond()),
	}
	if c.HasContent() {
		m.Size = uint64(c.Size)
	}
	return m
}

// ParseChange checks a message from the other end of a channel.
func ParseChange(m *channel.Change) (Change, error) {
	c := Change{Op: Op(m.Op), Reason: m.Reason, Entry: Entry{
		Path: string(m.Path), Kind: Kind(m.Kind), Mode: m.Mode, Target: string(m.Target), Size: int64(m.Size),
		ModTime: time.Unix(m.ModifiedSeconds, int64(m.ModifiedNanos)).UTC(),
	}}
	isLink := c.Op == Put && c.Kind == Link
	switch {
	case m.Op > uint32(Forget) || m.Kind > uint32(Link) || m.Mode > ModeBits || m.ModifiedNanos >= 1e9:
		return c, errors.New("a change makes no sense")
	case !IsClean(c.Path) || IsRoot(c.Path) && c.Op != Skip && (c.Op != Put || c.Kind != Folder):
		return c, errors.New("a change has a bad path")
	case c.Size < 0 || c.Size > 0 && !c.HasContent():
		return c, errors.New("a change has a bad size")
	case c.Op == HardLink && (!IsClean(c.Target) || c.Target == c.Path), isLink && !ValidTarget(c.Target),
		c.Op != HardLink && !isLink && c.Target != "":
		return c, errors.New("a change has a bad target")
	case (c.Op == Skip) != slices.Contains(reasons, c.Reason):
		return c, errors.New("a change has a bad reason")
	}
	return c, nil
}

// ValidTarget reports whether Linux lets a symbolic link hold this text.
func ValidTarget(target string) bool {
	return target != "" && len(target) < 4096 && !strings.ContainsRune(target, 0)
}
