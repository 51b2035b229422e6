package environment

import (
	"io/fs"
	"syscall"
)

// identity tells apart files whose size and modification time were made to match.
func identity(info fs.FileInfo) (inode, changed int64) {
	status := info.Sys().(*syscall.Stat_t)
	return int64(status.Ino), status.Ctim.Nano()
}
