//go:build !linux

package environment

import "io/fs"

func identity(fs.FileInfo) (inode, changed int64) { return 0, 0 }
