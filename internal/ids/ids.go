// Package ids names executions, sandboxes and the like.
package ids

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"time"
)

// New returns an id in lower-case hex: the time, so that new ones sort last and
// land on the same page of an index, then 96 random bits.
func New() string {
	var id [20]byte
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli()))
	_, _ = rand.Read(id[8:]) // never fails
	return hex.EncodeToString(id[2:])
}
