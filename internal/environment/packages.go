package environment

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	maxEditableParts = 32   // each costs every sandbox a mount
	maxEditableFiles = 5000 // each costs Stale a stat
)

// An inventory collects the packages of an environment, and digests them.
type inventory struct {
	*files
	digest   io.Writer
	packages []Package
	folders  []string // that a guest must see, without links
	sources  int      // files of editable installs read so far
}

// addSite digests each distribution by its RECORD, which lists the digests of
// its files, and what may have been put there by hand by its top file.
func (v *inventory) addSite(site string) {
	v.watch(site)
	if !v.isFolder(site) {
		return
	}
	if site = v.follow(site); slices.Contains(v.folders, site) {
		return
	}
	v.folders = append(v.folders, site)
	for _, entry := range v.list(site) {
		name := entry.Name()
		full := path.Join(site, name)
		switch extension := path.Ext(name); {
		case name == "__pycache__":
		case extension == ".dist-info":
			v.addPackage(name, full+"/METADATA")
			v.note(name, full+"/RECORD")
		case extension == ".egg-info" && entry.IsDir():
			v.addPackage(name, full+"/PKG-INFO")
		case extension == ".egg-info":
			v.addPackage(name, full)
		case v.isFolder(full):
			v.note(name, full+"/__init__.py")
		default:
			v.note(name, full)
			if extension == ".pth" {
				v.addPathFile(site, v.text(full))
			} else if strings.HasPrefix(name, "__editable__") && strings.HasSuffix(name, "_finder.py") {
				v.addFinder(v.text(full))
			}
		}
	}
}

func (v *inventory) note(name, file string) {
	fmt.Fprintf(v.digest, "file %q %s\n", name, v.sum(file))
}

func (v *inventory) addPackage(entry, metadata string) {
	text := v.text(metadata)
	name, version := Field(text, "Name", ":"), Field(text, "Version", ":")
	if name == "" {
		name, version, _ = strings.Cut(strings.TrimSuffix(entry, path.Ext(entry)), "-")
	}
	fmt.Fprintf(v.digest, "package %q %q\n", name, version)
	v.add(Package{name, version})
}

// add keeps the first of two packages of one name, as an import would.
func (v *inventory) add(p Package) {
	if !slices.ContainsFunc(v.packages, func(other Package) bool { return strings.EqualFold(p.Name, other.Name) }) {
		v.packages = append(v.packages, p)
	}
}

func (v *inventory) sortedPackages() []Package {
	slices.SortFunc(v.packages, func(a, b Package) int {
		return cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name))
	})
	return v.packages
}

// addPathFile takes the folders that a .pth file adds to sys.path. Such a folder
// is often a checkout, with secrets beside the code, so only its packages and
// modules are shown.
func (v *inventory) addPathFile(site, text string) {
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, " \t\r\n")
		if line == "" || line[0] == '#' || strings.HasPrefix(line, "import ") || strings.HasPrefix(line, "import\t") {
			continue
		}
		if !path.IsAbs(line) {
			line = path.Join(site, line)
		}
		folder := v.real(line)
		if folder == "" || Within(site, folder) || v.isShared(folder) {
			continue
		}
		if base := path.Base(folder); base == "site-packages" || base == "dist-packages" {
			v.addSite(line)
			continue
		}
		v.follow(line)
		v.watch(folder)
		for _, entry := range v.list(folder) {
			name := entry.Name()
			full := path.Join(folder, name)
			isModule := entry.Type().IsRegular() && path.Ext(name) == ".py" && name != "setup.py" && name != "conftest.py"
			// Below src, a package needs no __init__.py.
			isPackage := entry.IsDir() && (v.real(full+"/__init__.py") != "" || path.Base(folder) == "src")
			if (isModule || isPackage) && name[0] != '.' && name != "__pycache__" {
				v.addEditable(full)
			}
		}
	}
}

var mappedPath = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`: ['"](/[^'"]*)['"]`) })

// addFinder takes the packages that setuptools maps for an editable install.
func (v *inventory) addFinder(text string) {
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "MAPPING") {
			continue
		}
		for _, match := range mappedPath().FindAllStringSubmatch(line, -1) {
			name := v.follow(match[1])
			if name == "" || !v.isFolder(name) {
				name = v.follow(match[1] + ".py")
			}
			if name != "" && !v.isShared(name) {
				v.addEditable(name)
			}
		}
	}
}

// addEditable shows a package or module that is edited where it lies.
func (v *inventory) addEditable(name string) {
	if len(v.folders) >= maxEditableParts || slices.Contains(v.folders, name) {
		return
	}
	if v.real(name+"/.git") != "" || v.real(name+"/.env") != "" {
		// The package is the checkout itself.
		v.watch(name)
		for _, entry := range v.list(name) {
			full := path.Join(name, entry.Name())
			if entry.Type().IsRegular() && path.Ext(full) == ".py" || entry.IsDir() && v.real(full+"/__init__.py") != "" {
				v.addEditable(full)
			}
		}
		return
	}
	v.folders = append(v.folders, name)
	v.addSources(path.Base(name), name)
}

func (v *inventory) addSources(label, name string) {
	if v.sources++; v.sources > maxEditableFiles {
		return
	}
	if !v.isFolder(name) {
		v.note(label, name)
		return
	}
	v.watch(name)
	for _, entry := range v.list(name) {
		extension := path.Ext(entry.Name())
		if entry.IsDir() && entry.Name() != "__pycache__" || entry.Type().IsRegular() && (extension == ".py" || extension == ".so") {
			v.addSources(path.Join(label, entry.Name()), path.Join(name, entry.Name()))
		}
	}
}
