package sqlite

import (
	"crypto/rand"
	"os"
)

const reserveBytes = 1 << 20

// A reserve is a file that holds a little of the disk. Deleting takes a write,
// so without it a disk that is quite full could never be emptied.
type reserve string

func (r reserve) release() { _ = os.Truncate(string(r), 0) }

// refill takes as much of the reserve's size as the disk has.
func (r reserve) refill() {
	var held int64
	if info, err := os.Stat(string(r)); err == nil {
		held = info.Size()
	}
	if held >= reserveBytes {
		return
	}
	file, err := os.OpenFile(string(r), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	filler := make([]byte, reserveBytes-held)
	_, _ = rand.Read(filler) // some file systems keep zeros in no space
	_, _ = file.WriteAt(filler, held)
}
