package environment

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
)

// exposed returns the least that a guest must see to run this Python with the
// given folders of packages.
func (in *installation) exposed(folders []string) []string {
	wanted := append([]string{in.binary, in.follow(in.stdlib)}, folders...)
	if in.root != "" {
		// All that an image holds was put there for guests.
		wanted = append(wanted, "/opt", "/nix", in.prefix, in.venv)
	} else {
		wanted = append(wanted, in.prefixParts(in.prefix)...)
		if in.venv != "" {
			wanted = append(wanted, in.prefixParts(in.venv)...)
		}
		// These keep each library of a Python in a prefix of its own.
		for _, store := range []string{"/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew"} {
			if Within(store, in.binary) {
				wanted = append(wanted, store)
			}
		}
	}
	for i, name := range wanted {
		if name != "" {
			wanted[i] = in.follow(name)
		}
	}
	return wanted
}

// shows reports whether a guest sees a path that has no link in it.
func (e *Environment) shows(name string) bool {
	return name != "" && slices.ContainsFunc(append(SystemFolders(e.Root), e.Paths...), func(folder string) bool { return Within(folder, name) })
}

// show adds to what a guest sees, with as few paths and links as will do.
func (e *Environment) show(paths []string, links map[string]string) {
	paths, e.Paths = slices.Sorted(slices.Values(append(paths, e.Paths...))), nil
	for _, name := range paths {
		if name != "" && name != "/" && !e.shows(name) {
			e.Paths = append(e.Paths, name)
		}
	}
	maps.Copy(e.Links, links)
	maps.DeleteFunc(e.Links, func(name, _ string) bool { return e.shows(name) })
}

// prefixParts returns what to show of a prefix. One that holds nothing else is
// shown whole, which takes one mount.
func (in *installation) prefixParts(prefix string) []string {
	config := path.Join(prefix, "pyvenv.cfg")
	if prefix == "/usr" || prefix == "/usr/local" {
		if in.isFolder(prefix + "/conda-meta") {
			return []string{prefix + "/etc/fonts", prefix + "/fonts", prefix + "/ssl/cacert.pem", prefix + "/ssl/cert.pem", prefix + "/ssl/openssl.cnf"}
		}
		return []string{config}
	}
	if in.isShared(in.real(prefix)) {
		if prefix == in.venv {
			return []string{config}
		}
		return in.libraries()
	}
	in.watch(prefix)
	conda := in.isFolder(prefix + "/conda-meta")
	foreign := func(entry fs.DirEntry) bool {
		if conda { // whose packages add folders of any name
			return slices.Contains([]string{".condarc", "condarc", "condarc.d", "envs", "pkgs", ".git", ".env"}, entry.Name())
		}
		return !belongsInPrefix(entry.Name())
	}
	if !slices.ContainsFunc(in.list(prefix), foreign) {
		return []string{prefix}
	}
	// A project's folder that is its own venv, say, or conda's base with its tokens.
	parts := []string{"bin", "lib", "lib64", "pyvenv.cfg"}
	if conda {
		parts = append(parts, "etc", "fonts", "include", "libexec", "share", "ssl")
	}
	for i, part := range parts {
		parts[i] = path.Join(prefix, part)
	}
	return parts
}

// belongsInPrefix reports whether installers make an entry of this name.
func belongsInPrefix(name string) bool {
	return slices.Contains([]string{
		"bin", "lib", "lib64", "libexec", "include", "share", "etc", "man",
		"pyvenv.cfg", ".gitignore", ".lock", "CACHEDIR.TAG", "BUILD",
	}, name)
}

// isShared reports whether a folder is sure to hold more than a Python: the
// home, one above it, or ~/.local.
func (f *files) isShared(folder string) bool {
	if f.root != "" {
		return folder == "/"
	}
	home, _ := os.UserHomeDir()
	if home = f.real(home); home != "" && Within(folder, home) {
		return true
	}
	return path.Dir(folder) == "/home" || path.Base(folder) == ".local" ||
		slices.Contains([]string{"/", "/root", "/home", "/etc", "/var", "/tmp", "/var/tmp"}, folder)
}
