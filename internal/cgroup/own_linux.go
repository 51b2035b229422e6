package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const serverLeaf = "sealbox-server"

// ownFolders returns this process's cgroup in each hierarchy.
func ownFolders() (map[string]string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	return locate(string(memberships), string(mounts))
}

// delegatedFolders is ownFolders, if this process may make groups there.
func delegatedFolders() (map[string]string, error) {
	if err := settleWithSystemd(); err != nil {
		return nil, err
	}
	folders, err := ownFolders()
	for _, folder := range folders {
		if err := unix.Access(folder, unix.W_OK); err != nil {
			return nil, fmt.Errorf("%s is not delegated to this user: %w", folder, err)
		}
	}
	return folders, err
}

// locate reads /proc/self/cgroup and /proc/self/mountinfo. It chooses v1 if the
// memory controller is there, since v2 then cannot have it.
func locate(memberships, mounts string) (map[string]string, error) {
	all := map[string]string{}
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		for controller := range strings.SplitSeq(fields[1], ",") {
			if folder := mounted(mounts, controller, fields[2]); folder != "" {
				all[controller] = folder
			}
		}
	}
	if all[memory] == "" {
		if all[""] == "" {
			return nil, errors.New("no cgroup file system is mounted")
		}
		return map[string]string{unified: all[""]}, nil
	}
	folders := map[string]string{}
	var seen []string
	for _, controller := range []string{memory, pids, cpuacct, cpu} {
		switch folder := all[controller]; {
		case folder != "" && !slices.Contains(seen, folder):
			folders[controller], seen = folder, append(seen, folder)
		case controller != cpu:
			return nil, fmt.Errorf("the %s controller has no cgroup v1 mount of its own", controller)
		}
	}
	return folders, nil
}

// mounted returns where a controller's group shows. v2's controller is "".
func mounted(mounts, controller, group string) string {
	found := ""
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 {
			continue
		}
		v1 := source[0] == "cgroup" && slices.Contains(strings.Split(source[2], ","), controller)
		v2 := source[0] == "cgroup2" && controller == ""
		if !v1 && !v2 {
			continue
		}
		root, point := unescape(mount[3]), unescape(mount[4])
		outside := strings.HasPrefix(root, "/..") || strings.HasPrefix(group, "/..") // of this cgroup namespace
		if below, err := filepath.Rel(root, group); err == nil && !outside && filepath.IsLocal(below) {
			if found == "" || strings.HasPrefix(point, "/sys/fs/cgroup") {
				found = filepath.Join(point, below)
			}
		}
	}
	return found
}

func unescape(field string) string {
	if !strings.Contains(field, `\`) {
		return field
	}
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(field)
}

// vacate lets a v2 group have children with controllers. Unless it is the root
// it must then hold no process, so this one moves into a leaf. Other processes
// are never moved: a group that has any is not ours to arrange.
func vacate(own string) (moved bool, err error) {
	if _, err := os.Stat(filepath.Join(own, "cgroup.type")); errors.Is(err, os.ErrNotExist) {
		return false, enableControllers(own)
	}
	if !holdsOnlyThisProcess(own) {
		return false, fmt.Errorf("%s holds other processes too", own)
	}
	leaf := filepath.Join(own, serverLeaf)
	if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return false, err
	}
	if err = writeFile(leaf, "cgroup.procs", "0"); err == nil {
		err = enableControllers(own)
	}
	if err != nil {
		reoccupy(own)
	}
	return err == nil, err
}

func holdsOnlyThisProcess(folder string) bool {
	members, _ := readWords(filepath.Join(folder, "cgroup.procs"))
	return slices.Equal(members, []string{strconv.Itoa(os.Getpid())})
}

// reoccupy undoes vacate, so that the next server can be started in own.
func reoccupy(own string) {
	leaf := filepath.Join(own, serverLeaf)
	enabled, _ := readWords(filepath.Join(own, "cgroup.subtree_control"))
	if len(enabled) > 0 {
		_ = writeFile(own, "cgroup.subtree_control", "-"+strings.Join(enabled, " -"))
	}
	members, _ := readWords(filepath.Join(leaf, "cgroup.procs"))
	for _, pid := range members {
		_ = writeFile(own, "cgroup.procs", pid)
	}
	_ = whileBusy(func() error { return unix.Rmdir(leaf) })
}

func enableControllers(folder string) error {
	offered, err := readWords(filepath.Join(folder, "cgroup.controllers"))
	if err != nil {
		return err
	}
	if !slices.Contains(offered, memory) || !slices.Contains(offered, pids) {
		return fmt.Errorf("%s lacks the memory or the pids controller", folder)
	}
	wanted := "+memory +pids"
	if slices.Contains(offered, cpu) {
		wanted += " +cpu"
	}
	return writeFile(folder, "cgroup.subtree_control", wanted)
}

func readWords(file string) ([]string, error) {
	text, err := os.ReadFile(file)
	return strings.Fields(string(text)), err
}

func writeFile(folder, name, text string) error {
	file, err := os.OpenFile(filepath.Join(folder, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
