package environment

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
)

// An installation is where a Python keeps its parts. All is read from files, by
// the rules that Python itself follows at start-up.
type installation struct {
	*files
	binary string // without links
	prefix string // of the base Python
	stdlib string // such as PREFIX/lib/python3.12
	venv   string // empty outside a virtual environment
	config string // the text of its pyvenv.cfg
}

// describe does not run the interpreter. version is what is known of it, if anything.
func describe(f *files, executable, version string, variables []string) (*Environment, error) {
	in, err := inspect(f, executable, version)
	if err != nil {
		return nil, err
	}
	version = in.version(version)
	if err := checkVersion(executable, version); err != nil {
		return nil, err
	}

	digest := sha256.New()
	fmt.Fprintf(digest, "sealbox environment 1\npython %s %s\n", version, f.sum(in.binary))
	for _, library := range in.libraries() {
		if f.real(library) == library {
			fmt.Fprintf(digest, "library %s\n", f.sum(library))
		}
	}
	for _, variable := range variables {
		fmt.Fprintf(digest, "variable %q\n", variable)
	}
	contents := &inventory{files: f, digest: digest}
	for _, site := range in.sites() {
		contents.addSite(site)
	}

	env := &Environment{
		Python:    GuestPath(executable),
		Version:   version,
		Library:   path.Base(in.stdlib),
		Digest:    hex.EncodeToString(digest.Sum(nil)),
		Root:      f.root,
		Links:     map[string]string{},
		Variables: in.variables(executable, variables),
		Packages:  contents.sortedPackages(),
		stamps:    f.stamps,
	}
	env.show(in.exposed(contents.folders), f.links)
	return env, nil
}

func inspect(f *files, executable, version string) (*installation, error) {
	in := &installation{files: f, binary: f.follow(executable)}
	if in.binary == "" {
		return nil, fmt.Errorf("no Python at %q: %s", f.root+executable, choosePython)
	}
	start := path.Dir(in.binary)
	venv := path.Dir(path.Dir(executable))
	if in.config = f.text(path.Join(venv, "pyvenv.cfg")); in.config != "" {
		in.venv = venv
		if home := Field(in.config, "home", "="); path.IsAbs(home) {
			// Python looks in home. A copied interpreter has nothing else to go by.
			if home = f.follow(home); home != "" && Within(f.real(venv), in.binary) {
				start = home
			}
		}
	}
	// Of several standard libraries, the interpreter's own name says which is its.
	// A copy in a virtual environment has lost that name, but pyvenv.cfg has it.
	names := []string{path.Base(in.binary), path.Base(Field(in.config, "executable", "=")), "python" + release(version), "python" + release(in.configuredVersion())}
	for folder := start; in.stdlib == ""; folder = path.Dir(folder) {
		in.prefix, in.stdlib = folder, in.findStdlib(folder, names)
		if in.stdlib == "" && folder == "/" {
			return nil, fmt.Errorf("%s has no standard library beside it: %s", executable, choosePython)
		}
	}
	return in, nil
}

func (in *installation) findStdlib(prefix string, names []string) string {
	var found []string
	for _, lib := range []string{"lib", "lib64"} {
		for _, entry := range in.list(path.Join(prefix, lib)) {
			folder := path.Join(prefix, lib, entry.Name())
			named := strings.HasPrefix(entry.Name(), "python") || strings.HasPrefix(entry.Name(), "pypy")
			if named && entry.IsDir() && in.real(folder+"/os.py") != "" {
				found = append(found, folder)
			}
		}
	}
	for _, name := range names {
		if i := slices.IndexFunc(found, func(folder string) bool { return path.Base(folder) == name }); i >= 0 {
			return found[i]
		}
	}
	if len(found) > 0 {
		return found[len(found)-1]
	}
	return ""
}

// release turns 3.12.1 into 3.12.
func release(version string) string {
	parts := strings.SplitN(version, ".", 3)
	return strings.Join(parts[:min(2, len(parts))], ".")
}

func (in *installation) configuredVersion() string {
	version := Field(in.config, "version", "=")
	if version == "" {
		version = Field(in.config, "version_info", "=")
	}
	parts := strings.SplitN(version, ".", 4)
	return strings.Join(parts[:min(3, len(parts))], ".")
}

// version is as exact as the files allow: without headers it may be just 3.12.
func (in *installation) version(known string) string {
	name := path.Base(in.stdlib)
	series := strings.Trim(name, "python")
	header := in.text(path.Join(in.prefix, "include", name, "patchlevel.h"))
	fromHeader := strings.TrimSuffix(Field(header, "#define PY_VERSION", `"`), `"`)
	for _, version := range []string{fromHeader, known, in.configuredVersion()} {
		if release(version) == series {
			return version
		}
	}
	return series
}

// libraries returns the shared objects that may hold the interpreter proper.
func (in *installation) libraries() []string {
	var found []string
	lib := path.Dir(in.stdlib)
	for _, entry := range in.list(lib) {
		if strings.HasPrefix(entry.Name(), "lib"+path.Base(in.stdlib)+".so") {
			found = append(found, path.Join(lib, entry.Name()))
		}
	}
	return found
}

// sites returns where packages may be, in sys.path's order. A user's own site
// folder is not among them: it is part of a home.
func (in *installation) sites() []string {
	var prefixes []string
	if in.venv != "" {
		prefixes = append(prefixes, in.venv)
	}
	if in.venv == "" || strings.EqualFold(Field(in.config, "include-system-site-packages", "="), "true") {
		if in.prefix == "/usr" {
			prefixes = append(prefixes, "/usr/local")
		}
		prefixes = append(prefixes, in.prefix)
	}
	name := path.Base(in.stdlib)
	debian := in.real(in.prefix+"/lib/python3/dist-packages") != ""
	var sites []string
	for _, prefix := range prefixes {
		if debian && prefix != in.venv {
			sites = append(sites, path.Join(prefix, "lib/python3/dist-packages"), path.Join(prefix, "lib", name, "dist-packages"))
		} else {
			sites = append(sites, path.Join(prefix, "lib64", name, "site-packages"), path.Join(prefix, "lib", name, "site-packages"))
		}
	}
	return sites
}

// variables are those of an activated environment, overridden by the given ones.
func (in *installation) variables(executable string, given []string) []string {
	search := []string{GuestPath(path.Dir(executable))}
	rest := "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
	values := map[string]string{}
	if in.venv != "" {
		values["VIRTUAL_ENV"] = GuestPath(in.venv)
	}
	if in.isFolder(in.prefix + "/conda-meta") {
		values["CONDA_PREFIX"] = GuestPath(in.prefix)
		search = append(search, GuestPath(path.Join(in.prefix, "bin")))
	}
	// A build that was moved finds its own library in no other way.
	lib := path.Dir(in.stdlib)
	if in.root == "" && slices.Contains(strings.Split(os.Getenv("LD_LIBRARY_PATH"), ":"), lib) {
		values["LD_LIBRARY_PATH"] = GuestPath(lib)
	}
	for _, variable := range given {
		if name, value, _ := strings.Cut(variable, "="); name == "PATH" {
			rest = value
		} else {
			values[name] = value
		}
	}
	for folder := range strings.SplitSeq(rest, ":") {
		if path.IsAbs(folder) && !slices.Contains(search, folder) {
			search = append(search, folder)
		}
	}
	values["PATH"] = strings.Join(slices.Compact(append(search, Aliases)), ":")

	var variables []string
	for name, value := range values {
		variables = append(variables, name+"="+value)
	}
	slices.Sort(variables)
	return variables
}
