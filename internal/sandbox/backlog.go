package sandbox

import (
	"os"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A tenant's backlogs have 256 MiB together.
const (
	backlogFileSize  = 4 << 20
	mostBacklogFiles = 64
)

// A backlog keeps the output that has left a stream's ring before a reader got it, so that the
// process need not wait for that reader. It is a queue of files without names.
type backlog struct {
	count func(files int) bool // adds to the tenant's, or reports that those would be too many

	from, to int64 // the offsets in the stream of what it has
	files    []*os.File
}

// add appends the stream's next bytes, and reports whether there was room for them all.
func (b *backlog) add(folder string, p []byte) bool {
	for len(p) > 0 {
		index, at := b.place(b.to)
		if index == len(b.files) && !b.addFile(folder) {
			return false
		}
		n, err := b.files[index].WriteAt(p[:min(int64(len(p)), backlogFileSize-at)], at)
		if b.to, p = b.to+int64(n), p[n:]; err != nil {
			return false
		}
	}
	return true
}

func (b *backlog) addFile(folder string) bool {
	if !b.count(1) {
		return false
	}
	file, err := workspace.Blobs(folder).Unlinked()
	if err != nil {
		b.count(-1)
		return false
	}
	b.files = append(b.files, file)
	return true
}

func (b *backlog) place(offset int64) (index int, at int64) {
	return int((offset - b.from) / backlogFileSize), (offset - b.from) % backlogFileSize
}

// read gives bytes from one file.
func (b *backlog) read(p []byte, offset int64) (int, error) {
	index, at := b.place(offset)
	return b.files[index].ReadAt(p[:min(int64(len(p)), backlogFileSize-at, b.to-offset)], at)
}

// dropBefore frees the files that have nothing from an offset on.
func (b *backlog) dropBefore(offset int64) {
	for len(b.files) > 0 && min(b.from+backlogFileSize, b.to) <= offset {
		_ = b.files[0].Close()
		b.files, b.from = b.files[1:], b.from+backlogFileSize
		b.count(-1)
	}
}
