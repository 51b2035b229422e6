package workspace

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// syncAll flushes the whole file system that a folder is on.
func syncAll(folder string) error {
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}
