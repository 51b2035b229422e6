//go:build !linux

package workspace

// Size is for a server, which runs on Linux.
func (Blobs) Size(...string) int64 { return 0 }
