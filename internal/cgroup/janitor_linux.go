package cgroup

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/reexec"
)

const janitorName = "sealbox-janitor"

func init() { reexec.Register(janitorName, runJanitor) }

// startJanitor starts a process that removes the server's cgroups if the server
// is killed. The kernel ends the boxes, but a cgroup stays until it is removed.
func startJanitor(vacated string, folders []string) (*helper, error) {
	return startHelper(janitorName, append([]string{vacated}, folders...)...)
}

func runJanitor() {
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGTERM)
	_, _ = io.Copy(io.Discard, os.Stdin)
	vacated, folders := os.Args[1], os.Args[2:]
	// A box with much memory to give back can take a while to die.
	for range 30 {
		if destroy(folders...) == nil {
			break
		}
	}
	if vacated != "" {
		reoccupy(vacated)
	}
	os.Exit(0)
}

// sweep removes the trees of this user's servers that died with their janitors.
func sweep(own map[string]string) {
	for _, parent := range own {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), treePrefix) {
				continue
			}
			folder := filepath.Join(parent, entry.Name())
			fd, err := lock(folder, unix.LOCK_EX|unix.LOCK_NB)
			if err != nil {
				continue
			}
			var status unix.Stat_t
			if unix.Fstat(fd, &status) == nil && int(status.Uid) == os.Geteuid() {
				_ = destroy(folder)
			}
			_ = unix.Close(fd)
		}
	}
}

// destroy removes groups with all beneath them, killing what runs there.
func destroy(folders ...string) error {
	var errs []error
	for _, folder := range folders {
		if err := whileBusy(func() error { return removeAll(folder) }); err != nil {
			errs = append(errs, &fs.PathError{Op: "remove cgroup", Path: folder, Err: err})
		}
	}
	return errors.Join(errs...)
}

func removeAll(folder string) error {
	if err := unix.Rmdir(folder); !errors.Is(err, unix.EBUSY) {
		return unlessAbsent(err)
	}
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.IsDir() {
			_ = removeAll(filepath.Join(folder, entry.Name())) // shows as EBUSY below
		}
	}
	members, _ := readWords(filepath.Join(folder, "cgroup.procs"))
	for _, member := range members {
		// A process of another PID namespace is listed as 0.
		if pid, err := strconv.Atoi(member); err == nil && pid > 0 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return unlessAbsent(unix.Rmdir(folder))
}
