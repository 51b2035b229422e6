//go:build linux

package envbuild

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func file(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testkit.Check(t, os.WriteFile(path, content, 0o644))
	return path
}

func TestEveryFormOfImage(t *testing.T) {
	img := envtest.Image(envtest.Archive("usr/bin/python3=x", "gone=1"), envtest.Archive(".wh.gone="))
	other := mutate.IndexAddendum{Add: envtest.Image(envtest.Archive("wrong=1")), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}}
	dir := t.TempDir()
	testkit.Must(layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: mutate.AppendManifests(empty.Index, other, mutate.IndexAddendum{Add: img})})))
	var entries []string
	for _, path := range append(testkit.Must(filepath.Glob(dir+"/blobs/*/*")), dir+"/index.json") {
		entries = append(entries, path[len(dir)+1:]+"="+string(testkit.Must(os.ReadFile(path))))
	}

	for form, reference := range map[string]string{
		"registry":    envtest.Pushed(t, img),
		"docker save": file(t, "image.tar", envtest.Saved(img)),
		"gzipped":     file(t, "image.tar.gz", envtest.Gzipped(envtest.Saved(img))),
		"OCI layout":  dir,
		"OCI archive": file(t, "image.tar", envtest.Archive(entries...)),
	} {
		b := &builder{Options: options(t), scratch: t.TempDir()}
		b.Image, b.MaxBytes = reference, 1<<20
		root := t.TempDir() + "/root"
		got, err := b.unpackImage(t.Context(), root)
		if err != nil || got.python != "/usr/bin/python3" || got.digest != testkit.Must(img.ConfigName()).Hex || tree(root) != "usr/ usr/bin/ usr/bin/python3=x" {
			t.Errorf("%s: %+v, %v, %s", form, got, err, tree(root))
		}
	}
}

func TestImageRunsOnlyInASandbox(t *testing.T) {
	o := options(t)
	python, ran := envtest.PythonLayer(t), filepath.Join(t.TempDir(), "ran")
	hook := "import os\nif os.path.isdir('" + filepath.Dir(ran) + "'): open('" + ran + "', 'w')\nran = True"
	var digests []string
	for _, content := range []string{"one", "two"} {
		o.Image = envtest.Pushed(t, envtest.Image(python, envtest.Archive("opt/data="+content, "usr/lib/python3/dist-packages/hook.py="+hook, "usr/lib/python3/dist-packages/hook.pth=import hook")))
		env, err := Create(t.Context(), o)
		testkit.Check(t, err)
		got := run(t, o, env, `import os; print(open("/opt/data").read(), os.environ["GREETING"], os.path.exists("/usr/bin/ls"))`)
		if want := content + " from the image False"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		digests = append(digests, env.Digest)
		o.Wheels = t.TempDir()
		envtest.WriteWheel(t, o.Wheels, "added", "1.0", "", "added.py=")
		if content == "two" {
			run(t, o, env, "import added, hook")
		}
	}
	if exists(ran) || digests[0] == digests[1] {
		t.Errorf("ran on the host: %t; digests: %v", exists(ran), digests)
	}
}

func TestBadImageLeavesNothing(t *testing.T) {
	good := envtest.Image(envtest.Archive("usr/bin/python3=" + strings.Repeat("payload ", 1000)))
	whole := envtest.Saved(good)
	foreign := testkit.Must(good.ConfigFile()).DeepCopy()
	foreign.Architecture = "s390x"
	for want, reference := range map[string]string{
		"does not match its digest":   file(t, "a.tar", bytes.Replace(whole, []byte("payload"), []byte("changed"), 1)),
		"damaged, or is not an image": file(t, "a.tar", whole[:len(whole)/2]),
		"no readable manifest.json":   file(t, "a.tar", envtest.Archive("readme=hello")),
		"climbs out of its folder":    file(t, "a.tar", envtest.Saved(envtest.Image(envtest.Archive("../../x=1")))),
		"no such file":                filepath.Join(t.TempDir(), "absent.tar"),
		"neither a file nor":          "Not An Image",
		"MANIFEST_UNKNOWN":            envtest.Pushed(t, good) + "0",
		"linux/s390x":                 envtest.Pushed(t, testkit.Must(mutate.ConfigFile(good, foreign))),
		"no python3 on its PATH":      envtest.Pushed(t, envtest.Image(envtest.Archive("usr/bin/python3->"+testkit.Must(os.Executable())))),
		"does not work in a sandbox":  envtest.Pushed(t, envtest.Image(envtest.Archive("usr/bin/python3=junk", "usr/lib/python3.12/os.py="))),
		"unpacks to more than":        envtest.Pushed(t, envtest.Image(envtest.Archive("a="+strings.Repeat("x", 2<<20)))),
	} {
		o := options(t)
		o.Image, o.MaxBytes = reference, 1<<20
		if _, err := Create(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) || tree(o.Dir) != "" {
			t.Errorf("want %q, got %v, and left: %s", want, err, tree(o.Dir))
		}
	}
}
