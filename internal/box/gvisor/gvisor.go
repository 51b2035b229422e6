// Package gvisor is the backend for code from strangers. A box runs on gVisor's
// own kernel, so a guest's system calls never reach the host's.
//
// runsc itself runs in a jail: it is unprivileged on the host, whoever started
// the server, and it dies with the server.
package gvisor

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
)

// The protections that this backend adds to a jail's.
const (
	ProtectionKernel = "gvisor"     // the box's kernel says that it is gVisor
	ProtectionCgroup = "box_cgroup" // the host bounds the whole box's memory and threads
)

// Backend starts boxes with the runsc on PATH.
type Backend struct {
	options jail.Options
	runsc   string
	offered map[string]string // its flags, with their descriptions
}

// New finds runsc and learns what this release of it offers.
func New(options jail.Options) (*Backend, error) {
	if runtime.GOOS != "linux" {
		return nil, jail.ErrNotLinux
	}
	runsc, err := exec.LookPath("runsc")
	if err == nil {
		runsc, err = filepath.EvalSymlinks(runsc)
	}
	if err != nil {
		return nil, errors.New("no runsc on PATH: install gVisor (`sudo apt-get install runsc`), or use --backend namespaces")
	}
	text, err := exec.Command(runsc, "flags").CombinedOutput()
	offered := parseFlags(string(text))
	if _, ok := offered["ignore-cgroups"]; err != nil || !ok {
		return nil, fmt.Errorf("%s is not a runsc that sealbox can use: install a gVisor release from December 2022 or later", runsc)
	}
	return &Backend{options, runsc, offered}, nil
}

// parseFlags reads the usage text of Go's flag package.
func parseFlags(text string) map[string]string {
	offered, name := map[string]string{}, ""
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, "  -"); ok {
			name, _, _ = strings.Cut(strings.TrimSpace(rest), " ")
		}
		offered[name] += line
	}
	return offered
}

// platform is the fastest way to catch system calls that needs no device.
func (b *Backend) platform() string {
	if strings.Contains(b.offered["platform"], "systrap") {
		return "systrap"
	}
	return "ptrace"
}

// flags returns those of the wanted flags that this release has.
func (b *Backend) flags() []string {
	var flags []string
	for _, flag := range []string{
		"root=" + stateDir,
		"platform=" + b.platform(),
		"network=none",
		"rootless=true",         // the jail has few uids, and no "nobody"
		"ignore-cgroups=true",   // it is already in one
		"file-access=exclusive", // lets it cache the root, which is read-only
		"overlay2=none",
		"directfs=false", // its kernel then cannot open a file of the host by itself
	} {
		if name, _, _ := strings.Cut(flag, "="); b.offered[name] != "" {
			flags = append(flags, "--"+flag)
		}
	}
	return flags
}

// Runtime returns a line such as "runsc version 20240729 (systrap)".
func (b *Backend) Runtime() string {
	text, _ := exec.Command(b.runsc, "--version").Output()
	line, _, _ := strings.Cut(string(text), "\n")
	return fmt.Sprintf("%s (%s)", line, b.platform())
}

// Name is the backend's name in flags and receipts.
func (*Backend) Name() string { return "gvisor" }

// Shape says that a box holds one sandbox at a time, always for the same owner.
func (*Backend) Shape() box.Shape { return box.Shape{Capacity: 1, OneOwner: true} }

// Close does nothing, as each box releases what it holds.
func (*Backend) Close() error { return nil }
