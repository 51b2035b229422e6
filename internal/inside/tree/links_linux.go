package tree

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A guest can link a file, write through the new name and remove that again,
// and no watch on the file's own folder fires. So after any call that may have
// done that, every file's times are compared.
//
// A linkWatch spares a large tree that walk: fanotify names each inode whose
// count of links has changed. Linux offers it to a box from version 6.16.
type linkWatch struct {
	fd    int
	tried bool
}

// fewEntries take less time to compare than a watch is worth: a user may have only 128.
const fewEntries = 1000

// read returns the files that may have been linked since it was last called,
// and whether it knows them all.
func (l *linkWatch) read(t *Tree) (files []*inode, complete bool) {
	if l.fd == 0 {
		if !l.tried && t.usage.Entries >= fewEntries {
			l.start(t.Roots[workspace.Root])
		}
		return nil, false
	}
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	device := t.nodes[workspace.Root].inode.id.device
	complete = true
	for range 64 { // more than the queue holds
		n, _ := unix.Read(l.fd, buf[:])
		if n <= 0 {
			return files, complete
		}
		for record := buf[:n]; len(record) > 0; record = record[binary.NativeEndian.Uint32(record):] {
			// After the headers comes tmpfs's file handle: a generation, and the inode's number in two halves.
			const handleSize, number, length = 36, 48, 56
			if binary.NativeEndian.Uint32(record) != length || binary.NativeEndian.Uint32(record[handleSize:]) != 12 {
				complete = false // the queue has overflowed
				continue
			}
			low, high := binary.NativeEndian.Uint32(record[number:]), binary.NativeEndian.Uint32(record[number+4:])
			if file := t.files[fileID{device, uint64(high)<<32 | uint64(low)}]; file != nil {
				files = append(files, file)
			}
		}
	}
	return files, false
}

func (l *linkWatch) start(root int) {
	l.tried = true
	fd, err := unix.FanotifyInit(unix.FAN_REPORT_FID|unix.FAN_NONBLOCK|unix.FAN_CLOEXEC, unix.O_RDONLY)
	if err != nil {
		return
	}
	if unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, unix.FAN_ATTRIB, root, ".") != nil {
		closeFD(fd)
		return
	}
	l.fd = fd
}

func (l *linkWatch) close() { closeFD(l.fd) }
