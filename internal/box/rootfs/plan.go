// Package rootfs lays out the read-only root of a box: the server makes a Plan,
// and the box's set-up stage builds it.
//
// Every sandbox copies its box's mount table, so the root has few mounts. Small
// files are copied into it instead.
package rootfs

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

// Hostname is the name of every box.
const Hostname = "sealbox"

// A Plan lists all that a root holds, by absolute paths within it.
type Plan struct {
	Folders []string
	Files   []File
	Links   []Link  // where two want one path, or a folder has it, the later gives way
	Mounts  []Mount // each after those that it lies in
}

// File is a small file, copied or made up.
type File struct {
	Path    string
	Size    int
	Content []byte `json:"-"`
	Program bool
}

// Link is a symbolic link.
type Link struct{ Path, Target string }

// Mount shows a file or folder of the host, read-only. Without a Source it
// hides what another mount would show at Path.
type Mount struct {
	Path, Source string
	File         bool
	Device       bool
	Environment  bool // it is the environment's own, not the host's system
}

// New plans the root for an environment. The host's folders in hide stay out of
// sight even if they lie in the system's or the environment's.
func New(env *environment.Environment, hide []string) (*Plan, error) {
	p := &Plan{Folders: []string{
		"/proc", "/dev/pts", channel.WorkspaceDir, channel.HomeDir, channel.TempDir, channel.SharedDir, channel.KeepDir,
	}}
	for _, folder := range append(environment.SystemFolders(env.Root), "/etc/alternatives") {
		// A folder with a link above it could be anywhere.
		if parent, _ := environment.Resolve(env.Root, path.Dir(folder), nil); parent != path.Dir(folder) {
			continue
		}
		if target, err := os.Readlink(env.Root + folder); err == nil {
			p.Links = append(p.Links, Link{folder, target})
		} else if info, err := os.Lstat(env.Root + folder); err == nil && info.IsDir() {
			p.Mounts = append(p.Mounts, Mount{Path: folder, Source: env.Root + folder, Environment: env.Root != ""})
		}
	}
	if err := p.addEnvironment(env); err != nil {
		return nil, err
	}
	if env.Root == "" {
		home, _ := os.UserHomeDir()
		// A service account's home may be a system folder, such as /usr/sbin.
		if home != "" && path.Dir(home) != "/usr" && path.Dir(home) != "/" {
			p.hide(home)
		}
		for _, folder := range hide {
			p.hide(folder)
		}
	}
	for name, script := range env.Wrappers {
		p.Files = append(p.Files, File{Path: path.Join(environment.Wrappers, name), Size: len(script), Content: []byte(script), Program: true})
	}
	p.addSettings(env.Root)
	p.addUserCovers()
	// Last come the conveniences, which give way to an environment.
	p.Links = append(p.Links, Link{"/var/tmp", channel.TempDir}, Link{channel.UserDir, channel.WorkspaceDir})
	if env.Python != "" {
		p.Links = append(p.Links, Link{environment.Aliases + "/python", env.Python})
	}
	slices.SortStableFunc(p.Mounts, func(a, b Mount) int { return strings.Compare(a.Path, b.Path) })
	return p, nil
}

func (p *Plan) addEnvironment(env *environment.Environment) error {
	for _, name := range env.Paths {
		resolved, err := environment.Resolve(env.Root, name, nil)
		if err == nil && resolved != name {
			err = fmt.Errorf("%s has become a link", name)
		}
		var info fs.FileInfo
		if err == nil {
			info, err = os.Stat(env.Root + name)
		}
		if err != nil {
			return fmt.Errorf("the Python environment has changed: %w", err)
		}
		if info.IsDir() || info.Mode().IsRegular() {
			p.Mounts = append(p.Mounts, Mount{Path: p.place(name), Source: env.Root + name, File: !info.IsDir(), Environment: true})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(env.Links)) {
		target := env.Links[name]
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(name), target)
		}
		p.Links = append(p.Links, Link{p.place(name), environment.GuestPath(target)})
	}
	return nil
}

// place returns where a part of the environment goes. A sandbox gets its own
// /tmp and home, which would cover it, so there it is reached through a link.
// The orchestrator makes the same links in each sandbox.
func (p *Plan) place(name string) string {
	for _, writable := range []string{channel.TempDir, channel.SharedDir, channel.HomeDir} {
		if below, ok := strings.CutPrefix(name, writable+"/"); ok {
			top, _, _ := strings.Cut(below, "/")
			top = path.Join(writable, top)
			p.Links = append(p.Links, Link{top, environment.Aside + top})
			return environment.Aside + name
		}
	}
	return environment.GuestPath(name)
}

func (p *Plan) hide(folder string) {
	folder, err := filepath.Abs(folder)
	if err == nil {
		folder, err = filepath.EvalSymlinks(folder)
	}
	if info, statErr := os.Stat(folder); err != nil || statErr != nil || !info.IsDir() {
		return
	}
	for _, mount := range p.Mounts {
		if mount.Source != "" && (mount.Source != folder || !mount.Environment) && environment.Within(mount.Source, folder) {
			p.Mounts = append(p.Mounts, Mount{Path: mount.Path + strings.TrimPrefix(folder, mount.Source)})
			return
		}
	}
}

// AddFile plans a file that all may read.
func (p *Plan) AddFile(name string, content []byte) {
	p.Files = append(p.Files, File{Path: name, Size: len(content), Content: content})
}

// AddDevices gives the root a /dev. Each sandbox mounts its own /dev/pts.
func (p *Plan) AddDevices() {
	for _, name := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/urandom", "/dev/tty"} {
		if info, err := os.Stat(name); err == nil && info.Mode()&fs.ModeCharDevice != 0 {
			p.Mounts = append(p.Mounts, Mount{Path: name, Source: name, File: true, Device: true})
		}
	}
	p.Links = append(p.Links,
		Link{"/dev/random", "urandom"}, // the same device since Linux 5.6
		Link{"/dev/ptmx", "pts/ptmx"},
		Link{"/dev/fd", "/proc/self/fd"},
		Link{"/dev/stdin", "/proc/self/fd/0"},
		Link{"/dev/stdout", "/proc/self/fd/1"},
		Link{"/dev/stderr", "/proc/self/fd/2"},
	)
}

// MoveBelow puts all that is planned into a folder, for a backend that needs
// files of its own beside the root.
func (p *Plan) MoveBelow(folder string) {
	for i := range p.Folders {
		p.Folders[i] = folder + p.Folders[i]
	}
	for i := range p.Files {
		p.Files[i].Path = folder + p.Files[i].Path
	}
	for i := range p.Links {
		p.Links[i].Path = folder + p.Links[i].Path
	}
	for i := range p.Mounts {
		p.Mounts[i].Path = folder + p.Mounts[i].Path
	}
}
