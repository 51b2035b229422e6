package guest

import (
	"encoding/binary"
	"strconv"
	"strings"
	"time"
)

// The two guests of a grading speak as a guest does to tools. Each sends a record O, with
// the number 0 and one of the subjects below for a name. The server passes a message's content on
// unread, as one field on the other's descriptor 6. An empty field says that the grading is over.
// They take turns, and the solution begins.

// The subjects.
const (
	SubjectMessage = "message"
	// SubjectVerdict is the last that the tests send: the verdict, whose fault it is, and a text, with newlines between.
	SubjectVerdict = "verdict"
)

// MaxPeerMessage bounds a message's content.
const MaxPeerMessage = 16<<20 + 1

// The roles.
const (
	RoleSolution = "solution"
	RoleTests    = "tests"
)

// Peer makes a Python script one side of a grading.
type Peer struct {
	Role    string
	Names   []string      // those of the solution's that the tests see
	Reading time.Duration // in which the tests must decode all that they are sent
}

func (p *Peer) encode(h *header) {
	h.text("role", p.Role)
	h.text("names", strings.Join(p.Names, " "))
	h.text("reading_seconds", strconv.FormatFloat(p.Reading.Seconds(), 'f', -1, 64))
}

// PeerMessage returns what passes some content to a guest.
func PeerMessage(content []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(make([]byte, 0, 4+len(content)), uint32(len(content))), content...)
}
