//go:build !unix

package client

import "io/fs"

func sharedID(fs.FileInfo) (id fileID, shared bool) { return id, false }
