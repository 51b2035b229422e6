//go:build linux

package envbuild

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/environment"
)

// addPackages makes a virtual environment over base, whose interpreter is at
// python, and returns the new interpreter's path for the record.
func (b *builder) addPackages(ctx context.Context, base *environment.Environment, python string, job *job) (string, error) {
	dir, recorded, err := b.folderFor(base, "venv")
	if err != nil {
		return "", err
	}
	root, err := makeRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()

	if err := b.install(ctx, base, job, root); err != nil {
		return "", err
	}
	return path.Join(recorded, "bin/python3"), finishVenv(root, base, python, job.Inherit)
}

// folderFor returns where packages that are added go: on the host, and as the record has it.
func (b *builder) folderFor(base *environment.Environment, name string) (dir, recorded string, err error) {
	if base.Root == "" {
		return filepath.Join(b.version, name), filepath.Join(filepath.Base(b.version), name), nil
	}
	root, err := os.OpenRoot(base.Root)
	if err != nil {
		return "", "", err
	}
	defer root.Close()
	// The image's /opt may be a link.
	parent, err := (&unpacker{root: root}).folder("opt")
	return filepath.Join(base.Root, parent, "sealbox-"+name), "/opt/sealbox-" + name, err
}

// finishVenv writes the parts that tie a virtual environment to its base.
func finishVenv(root *os.Root, base *environment.Environment, python string, inherit bool) error {
	binary, err := environment.Resolve(base.Root, python, nil)
	if err != nil {
		return err
	}
	parts := strings.SplitN(base.Version, ".", 3)
	release := "python" + strings.Join(parts[:2], ".")
	site := path.Join("lib", base.Library, "site-packages")
	home, system, pathFile := environment.GuestPath(path.Dir(binary)), inherit, ""

	baseVenv := path.Dir(path.Dir(python))
	if config := environment.ReadText(base.Root, baseVenv+"/pyvenv.cfg"); config != "" {
		if written := environment.Field(config, "home", "="); written != "" {
			home = written
		}
		system = inherit && strings.EqualFold(environment.Field(config, "include-system-site-packages", "="), "true")
		if inherit {
			pathFile = fmt.Sprintf("import site; site.addsitedir(%+q)\n", environment.GuestPath(path.Join(baseVenv, site)))
		}
	}

	u := &unpacker{root: root}
	write := func(name, text string) error {
		_, err := u.folder(path.Dir(name))
		return errors.Join(err, root.RemoveAll(name), root.WriteFile(name, []byte(text), 0o644), root.Chmod(name, 0o644))
	}
	err = write("pyvenv.cfg", fmt.Sprintf("home = %s\ninclude-system-site-packages = %t\nversion = %s\n", home, system, base.Version))
	if pathFile != "" {
		err = errors.Join(err, write(path.Join(site, "sealbox-base.pth"), pathFile))
	}
	_, binErr := u.folder("bin")
	err = errors.Join(err, binErr, root.RemoveAll("lib64"), root.Symlink("lib", "lib64"))
	for _, name := range []string{"bin/python", "bin/python3", "bin/" + release, "bin/" + base.Library} {
		err = errors.Join(err, root.RemoveAll(name), root.Symlink(environment.GuestPath(binary), name))
	}
	return err
}
