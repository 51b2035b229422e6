//go:build linux

package backup

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/sealbox-dev/sealbox/internal/environment"
)

// addEnvironments returns how many there are.
func (w *writer) addEnvironments(dir string) (int, error) {
	folder, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer folder.Close()
	// `env create` and `env remove` take this lock to change anything.
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_SH); err != nil {
		return 0, err
	}
	names, err := environment.List(dir)
	for i := 0; err == nil && i < len(names); i++ {
		err = w.addTree(path.Join(environmentsDir, names[i]), filepath.Join(dir, names[i]))
	}
	return len(names), err
}

// addTree follows no link below dir. Times are kept, as Python's bytecode depends on them.
func (w *writer) addTree(name, dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	added := map[uint64]string{} // files with several names, by inode
	return filepath.Walk(dir, func(file string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		h := &tar.Header{Name: name + file[len(dir):], Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
		stat := info.Sys().(*syscall.Stat_t)
		switch {
		case info.IsDir() && file == filepath.Join(dir, ".cache"):
			return fs.SkipDir
		case info.IsDir():
			h.Typeflag, h.Mode = tar.TypeDir, h.Mode|int64(stat.Mode&syscall.S_ISVTX)
			return w.add(h, nil)
		case info.Mode().Type() == fs.ModeSymlink:
			if h.Linkname, err = os.Readlink(file); err != nil {
				return err
			}
			h.Typeflag = tar.TypeSymlink
			return w.add(h, nil)
		case !info.Mode().IsRegular():
			return nil // a pipe or a socket has no content
		case added[stat.Ino] != "":
			return w.addHardLink(h.Name, added[stat.Ino])
		case stat.Nlink > 1:
			added[stat.Ino] = h.Name
		}
		content, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer content.Close()
		h.Typeflag, h.Size = tar.TypeReg, info.Size()
		return w.add(h, content)
	})
}
