//go:build unix

package client

import (
	"io/fs"
	"syscall"
)

// sharedID identifies a file, and reports whether it has several names.
func sharedID(info fs.FileInfo) (id fileID, shared bool) {
	status := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(status.Dev), status.Ino}, status.Nlink > 1 //nolint:unconvert // its type differs by system
}
