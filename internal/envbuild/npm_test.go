//go:build linux

package envbuild

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/mirror"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestNPMPackagesAreInstalledConfined(t *testing.T) {
	o := options(t)
	t.Setenv("HOST_SECRET", "1")
	escaped := filepath.Join(t.TempDir(), "escaped")
	leaf := func(version string) envtest.NPMPackage {
		return envtest.NPMPackage{Name: "leaf", Version: version, Files: []string{fmt.Sprintf("index.js=module.exports = %q", version)}}
	}
	tool := envtest.NPMPackage{
		Name: "@scope/tool", Version: "1.0.0",
		Manifest: `"dependencies": {"leaf": "^1"}, "bin": {"tool": "bin/cli.js"}, "scripts": {"postinstall": "node build.js"}`,
		Files: []string{
			"bin/cli.js=#!/usr/bin/env node\nconsole.log(require('leaf'), require('../built.json'))",
			fmt.Sprintf("build.js=const fs = require('fs'); fs.writeFile(%q, '', (failed) => fs.writeFileSync('built.json', `[${!failed}, ${'HOST_SECRET' in process.env}]`))", escaped),
		},
	}
	local := filepath.Join(t.TempDir(), "my own.tgz")
	pack := func(text string) {
		testkit.Check(t, os.WriteFile(local, envtest.NPMPackage{Name: "own", Version: "0.1.0", Files: []string{"index.js=module.exports = " + text}}.Tarball(), 0o644))
	}
	pack("1")
	o.Node, o.Registry, o.NPM = testkit.Need(t, "node"), envtest.Registry(t, leaf("1.5.0"), leaf("2.0.0"), tool), []string{"@scope/tool@1", "leaf", local}
	var progress strings.Builder
	o.Progress = func(line string) { progress.WriteString(line + "\n") }

	env, err := Create(t.Context(), o)
	if err != nil {
		t.Fatalf("%v\n%s", err, &progress)
	}
	const code = `!tool; node -p "require('leaf') + require('own')"`
	if got := run(t, o, env, code); got != "1.5.0 [ false, false ]\n2.0.01" || exists(escaped) {
		t.Errorf("got %s", got)
	}
	want := []environment.Package{{Name: "@scope/tool", Version: "1.0.0"}, {Name: "leaf", Version: "2.0.0"}, {Name: "own", Version: "0.1.0"}}
	if !slices.Equal(env.Node.Packages, want) || strings.Contains(progress.String()+tree(o.Dir), "sesame") {
		t.Errorf("the packages are %v, or the password is shown or stored", env.Node.Packages)
	}
	if !testkit.Thorough() {
		return
	}
	if again := testkit.Must(Create(t.Context(), o)); again.Digest != env.Digest {
		t.Error("the same packages gave another digest")
	}
	pack("2")
	if other := testkit.Must(Create(t.Context(), o)); other.Digest == env.Digest {
		t.Error("a package's other content gave the same digest")
	}
	o.NPM = []string{"absent"}
	if _, err := Create(t.Context(), o); !errors.Is(err, ErrNPM) || !strings.Contains(err.Error(), "absent") {
		t.Errorf("got %v", err)
	}
	if got := run(t, o, testkit.Must(environment.Load(o.Dir, o.Name)), code); !strings.HasSuffix(got, "2.0.02") {
		t.Errorf("after a failed build: got %s", got)
	}
}

func TestAVersionWithOnlyNPMPackagesIsKeptWhileItIsNamed(t *testing.T) {
	folder := t.TempDir()
	testkit.Check(t, errors.Join(os.Mkdir(folder+"/v-named", 0o755), os.Mkdir(folder+"/v-older", 0o755)))
	testkit.Check(t, environment.WriteRecord(folder, environment.Record{Python: "/usr/bin/python3", NodeModules: "v-named/npm/node_modules"}))
	if dropOldVersions(folder); !slices.Equal(versions(folder), []string{"v-named"}) {
		t.Errorf("these are left: %v", versions(folder))
	}
}

func TestWhatIsNoNPMPackageIsRefused(t *testing.T) {
	for _, spec := range []string{"", "--global", "user/repo", "github:user/repo", "a@file:/x", "./folder", envtest.Registry(t) + "/a.tgz", "absent.tgz"} {
		b := &builder{Options: Options{NPM: []string{spec}, Sources: mirror.Sources{Registry: envtest.Registry(t)}}}
		if _, err := b.planNPM(); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", spec)) {
			t.Errorf("%q: got %v", spec, err)
		}
	}
}
