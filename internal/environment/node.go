package environment

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	// NodeModules is where a guest finds the npm packages. Node.js looks there from
	// every folder, for require and import alike, so it needs no setting.
	NodeModules = "/node_modules"
	// nodeCommands has links to a Node.js that a record names. Its own folder may hold another Python.
	nodeCommands = "/.sealbox/node"
)

// Node is an environment's Node.js.
type Node struct {
	Path     string // the program's, as a guest sees it
	Version  string // such as 22.18.0; empty if its headers are not installed
	Packages []Package
}

// MayStripTypes is false for a release that is known to run no TypeScript unless a flag asks for it.
func (n *Node) MayStripTypes() bool {
	var major, minor int
	_, err := fmt.Sscanf(n.Version, "%d.%d", &major, &minor)
	return err != nil || major > 23 || major == 23 && minor >= 6 || major == 22 && minor >= 18
}

// addNode completes e with the Node.js at program, or else the first on a guest's
// PATH, and with the npm packages in the folder modules. Either may be empty.
func (e *Environment) addNode(program, modules string) error {
	f := &files{root: e.Root, stamps: e.stamps, links: map[string]string{}}
	binary := e.nodeOnPath(f)
	if program != "" {
		if binary = f.follow(program); !f.isProgram(binary) {
			return fmt.Errorf("no Node.js at %q: name the program itself, which `node -p process.execPath` prints", program)
		}
		e.showNode(f, binary)
	}
	if binary == "" {
		return nil
	}
	prefix := path.Dir(path.Dir(binary))
	e.Node = &Node{Path: GuestPath(binary), Version: nodeVersion(f.text(path.Join(prefix, "include/node/node_version.h")))}

	digest := sha256.New()
	fmt.Fprintf(digest, "sealbox environment with node 1\nbase %s\nnode %s\n", e.Digest, f.sum(binary))
	for _, library := range f.nodeLibraries(prefix) {
		fmt.Fprintf(digest, "library %s\n", f.sum(library))
	}
	if modules != "" {
		if modules = f.watch(modules); modules == "" {
			return errors.New("its npm packages are gone: remove the environment and create it again")
		}
		e.show([]string{modules}, nil)
	} else if modules = f.watch(NodeModules); !e.shows(modules) {
		modules = ""
	}
	if modules != "" {
		e.show(nil, map[string]string{NodeModules: modules})
		e.setPath(append(e.path(), NodeModules+"/.bin"))
		// It is read like an image, so that no link leads out of it.
		contents := &inventory{files: newFiles(e.Root + modules), digest: digest}
		e.Node.Packages = contents.npmPackages()
		maps.Copy(e.stamps, contents.stamps)
	}
	e.Digest = hex.EncodeToString(digest.Sum(nil))
	return nil
}

func (e *Environment) nodeOnPath(f *files) string {
	for _, folder := range e.path() {
		if binary := f.watch(path.Join(strings.TrimPrefix(folder, Aside), "node")); e.shows(binary) && f.isProgram(binary) {
			return binary
		}
	}
	return ""
}

// isProgram is false for a script, such as a version manager's shim.
func (f *files) isProgram(name string) bool {
	var start bytes.Buffer
	return name != "" && f.copy(&start, name, int64(len(elf.ELFMAG))) && start.String() == elf.ELFMAG
}

// showNode lets a guest see a Node.js, and makes it the first on PATH.
func (e *Environment) showNode(f *files, binary string) {
	folder, wanted := path.Dir(binary), []string{binary}
	if prefix := path.Dir(folder); path.Base(folder) == "bin" && !f.isShared(prefix) {
		wanted = append(wanted, (&installation{files: f}).prefixParts(prefix)...)
	}
	for i, name := range wanted {
		wanted[i] = f.follow(name)
	}
	e.show(wanted, f.links)
	e.Links[nodeCommands+"/node"] = binary
	for _, name := range []string{"npm", "npx"} {
		if script := f.real(path.Join(folder, name)); e.shows(script) {
			e.Links[path.Join(nodeCommands, name)] = script
		}
	}
	e.setPath(slices.Insert(e.path(), 0, nodeCommands))
}

func isPath(variable string) bool { return strings.HasPrefix(variable, "PATH=") }

func (e *Environment) path() []string {
	return strings.Split(e.Variables[slices.IndexFunc(e.Variables, isPath)][len("PATH="):], ":")
}

func (e *Environment) setPath(folders []string) {
	e.Variables[slices.IndexFunc(e.Variables, isPath)] = "PATH=" + strings.Join(folders, ":")
}

func nodeVersion(header string) string {
	var parts []string
	for _, name := range []string{"MAJOR", "MINOR", "PATCH"} {
		var number uint16
		_, rest, _ := strings.Cut(header, "#define NODE_"+name+"_VERSION ")
		if _, err := fmt.Sscanf(rest, "%d", &number); err != nil {
			return ""
		}
		parts = append(parts, fmt.Sprint(number))
	}
	return strings.Join(parts, ".")
}

// nodeLibraries returns the shared objects that hold Node.js proper, where conda or Debian has built it.
func (f *files) nodeLibraries(prefix string) (found []string) {
	for _, folder := range []string{"lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"} {
		for _, entry := range f.list(path.Join(prefix, folder)) {
			if strings.HasPrefix(entry.Name(), "libnode.so") && entry.Type().IsRegular() {
				found = append(found, path.Join(prefix, folder, entry.Name()))
			}
		}
	}
	return found
}

// npmPackages lists and digests a node_modules folder, which is the inventory's root.
func (v *inventory) npmPackages() []Package {
	// npm's own record has the digest of each package's archive, nested ones too.
	v.note("lock", "/.package-lock.json")
	v.addNPMFolder("")
	return v.sortedPackages()
}

func (v *inventory) addNPMFolder(scope string) {
	v.watch("/" + scope)
	for _, entry := range v.list("/" + scope) {
		name := path.Join(scope, entry.Name())
		if scope == "" && name[0] == '@' {
			v.addNPMFolder(name)
			continue
		}
		var manifest struct{ Version string }
		if file := "/" + name + "/package.json"; json.Unmarshal([]byte(v.text(file)), &manifest) == nil {
			v.note(name, file)
			v.packages = append(v.packages, Package{name, manifest.Version})
		}
	}
}
