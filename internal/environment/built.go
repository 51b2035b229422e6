package environment

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// describeBuilt describes a virtual environment whose content is hostile. It is
// read like an image, so that no link or .pth file leads out of it, and a guest
// sees just that folder and the base.
func describeBuilt(executable, base, version string, variables []string) (*Environment, error) {
	env, err := describe(newFiles(""), base, version, variables)
	if err != nil {
		return nil, err
	}
	host := &files{stamps: env.stamps, links: env.Links}
	in, err := inspect(newFiles(""), base, version)
	if err != nil {
		return nil, err
	}
	in.venv = path.Dir(path.Dir(executable))
	folder := host.follow(in.venv)
	if folder == "" {
		return nil, fmt.Errorf("%s is gone: remove the environment and create it again", in.venv)
	}

	digest := sha256.New()
	fmt.Fprintf(digest, "sealbox built environment 1\nbase %s\n", env.Digest)
	contents := &inventory{files: newFiles(folder), digest: digest}
	contents.addSite("/lib/" + path.Base(in.stdlib) + "/site-packages")
	if strings.EqualFold(Field(contents.text("/pyvenv.cfg"), "include-system-site-packages", "="), "true") {
		for _, p := range env.Packages {
			contents.add(p)
		}
	}
	maps.Copy(env.stamps, contents.stamps)

	env.Python = GuestPath(executable)
	env.Digest = hex.EncodeToString(digest.Sum(nil))
	env.Variables = in.variables(executable, variables)
	env.Packages = contents.sortedPackages()
	if !slices.Contains(env.Paths, folder) {
		env.Paths = append(env.Paths, folder)
	}
	return env, nil
}
