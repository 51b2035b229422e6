package cgroup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	systemdRoot    = "/sys/fs/cgroup"
	systemdTimeout = 25 * time.Second // D-Bus's usual one
)

// settleWithSystemd sees to it that this process is in a cgroup that systemd has
// delegated, where systemd runs v2. To be writable is not enough: systemd stops
// any other unit as soon as the kernel kills one of its processes for memory.
var settleWithSystemd = sync.OnceValue(func() error {
	folders, _ := ownFolders()
	own := folders[unified]
	current := unitOf(own)
	if _, err := os.Stat("/run/systemd/system"); err != nil || current.name == "" {
		return nil
	}
	if holdsOnlyThisProcess(own) && current.delegated() {
		return nil
	}
	if err := current.leave(); err != nil {
		return fmt.Errorf("%s is not delegated to sealbox alone, and %w", current.name, err)
	}
	return nil
})

// A unit is a service or a scope of systemd's.
type unit struct {
	name, folder string
	slice        string // the folder of the system's slice that it lies in
	manager      string // such as user@1000.service, or "" for one of the system's own
}

// unitOf reads a v2 group's folder: slices and then a unit, or the same again below a user's manager.
func unitOf(folder string) unit {
	below, ok := strings.CutPrefix(folder, systemdRoot+"/")
	if !ok {
		return unit{}
	}
	u := unit{folder: systemdRoot, slice: systemdRoot}
	for name := range strings.SplitSeq(below, "/") {
		u.folder = path.Join(u.folder, name)
		switch {
		case strings.HasSuffix(name, ".slice") && u.manager == "":
			u.slice = u.folder
		case strings.HasSuffix(name, ".slice"):
		case strings.HasPrefix(name, "user@") && u.manager == "":
			u.manager = name
		default:
			u.name = strings.TrimPrefix(name, "_") // systemd's escape
			return u
		}
	}
	return unit{}
}

func ownManager() string { return fmt.Sprintf("user@%d.service", os.Geteuid()) }

func (u unit) delegated() bool {
	// This mark needs no bus, but only the system's units have it, and only since systemd 251.
	if _, err := unix.Getxattr(u.folder, "user.delegate", nil); err == nil {
		return true
	}
	if u.manager != "" && u.manager != ownManager() {
		return false
	}
	answer, _ := askSystemd(u.manager != "", "systemctl", "show", "--property=Delegate", "--value", "--", u.name)
	return answer == "yes"
}

// leave moves this process to a delegated scope of its own, unless that would take it out of an operator's control.
func (u unit) leave() error {
	asUser, parent := os.Geteuid() != 0, u.slice
	if asUser {
		parent = fmt.Sprintf("%s/user.slice/user-%d.slice/%s", systemdRoot, os.Geteuid(), ownManager())
	}
	switch {
	case !strings.HasSuffix(u.name, ".scope"):
		return errors.New("sealbox does not leave a service")
	case slices.ContainsFunc(Ceilings(), func(c Ceiling) bool { return c.limitsOutside(parent) }):
		return errors.New("sealbox does not leave its limits behind")
	case !sharesSystemdsPIDs():
		return errors.New("systemd is in another PID namespace")
	}
	anchor, err := startAnchor()
	if err != nil {
		return err
	}
	if err := u.moveToNewScope(asUser); err != nil {
		anchor.dismiss()
		return fmt.Errorf("systemd gave no scope: %w", err)
	}
	go func() { _ = anchor.cmd.Wait() }() // this also keeps the collector from closing its lifeline
	return nil
}

// limitsOutside reports whether c bounds memory or processor time, and does not hold for a folder.
func (c Ceiling) limitsOutside(folder string) bool {
	return !strings.HasPrefix(folder+"/", string(c)+"/") && min(c.Limit(), c.number("cpu.max")) < math.MaxInt64
}

// sharesSystemdsPIDs reports whether systemd would take this process's pid for this process.
func sharesSystemdsPIDs() bool {
	self, _ := os.Readlink("/proc/self")
	first, err := os.ReadFile("/proc/1/comm") // hidepid may hide it
	return self == strconv.Itoa(os.Getpid()) && (err != nil || string(first) == "systemd\n")
}

// moveToNewScope returns once this process has gone from u to a scope of the user's manager, or of the system's in u's slice.
func (u unit) moveToNewScope(asUser bool) error {
	name := fmt.Sprintf("sealbox-%d-%s.scope", os.Getpid(), rand.Text()[:12])
	properties := [][]string{
		{"PIDs", "au", "1", strconv.Itoa(os.Getpid())},
		{"Delegate", "b", "true"},
		{"Description", "s", "sealbox and its sandboxes"},
		{"Before", "as", "1", u.name}, // so u is stopped first, and a shutdown sends one SIGTERM and not two
		{"CollectMode", "s", "inactive-or-failed"},
	}
	if !asUser && u.slice != systemdRoot {
		properties = append(properties, []string{"Slice", "s", path.Base(u.slice)})
	}
	call := []string{
		"call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
		"StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail", strconv.Itoa(len(properties)),
	}
	const noOtherUnits = "0"
	if _, err := askSystemd(asUser, "busctl", append(append(call, slices.Concat(properties...)...), noOtherUnits)...); err != nil {
		return err
	}
	// systemd answers when it has queued the move.
	for deadline := time.Now().Add(systemdTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if memberships, _ := os.ReadFile("/proc/self/cgroup"); bytes.Contains(memberships, []byte(name)) {
			return nil
		}
	}
	return fmt.Errorf("%s did not start", name)
}

// askSystemd runs one of its tools. That needs none of a login's variables, which an MCP client does not pass on.
func askSystemd(asUser bool, tool string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	if asUser {
		args = append([]string{"--user"}, args...)
	}
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Env = []string{fmt.Sprint("XDG_RUNTIME_DIR=/run/user/", os.Geteuid())}
	output, err := cmd.CombinedOutput()
	answer := strings.TrimSpace(string(output))
	if err != nil {
		return "", fmt.Errorf("%s: %s", tool, cmp.Or(answer, err.Error()))
	}
	return answer, nil
}
