//go:build linux

package envbuild

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/namespaces"
	"github.com/sealbox-dev/sealbox/internal/environment"
	_ "github.com/sealbox-dev/sealbox/internal/orchestrator"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// options never name the real index, and read nobody's registry credentials.
func options(t *testing.T) Options {
	t.Helper()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("PATH", filepath.Dir(testkit.Python(t))+":"+os.Getenv("PATH"))
	return Options{
		Dir: filepath.Join(t.TempDir(), "with space"), Name: "e", Index: "none:",
		Backend: must(namespaces.New(jail.Options{})), Progress: func(line string) { t.Log(line) },
	}
}

// run returns what code prints in a sandbox of the environment.
func run(t *testing.T, o Options, env *environment.Environment, code string) string {
	t.Helper()
	o.MaxBytes = 1 << 30
	s, err := (&builder{Options: o}).startSession(t.Context(), env)
	check(t, err)
	defer s.close()
	var out strings.Builder
	check(t, s.run(t.Context(), code, nil, 1<<20, &out))
	return strings.TrimSpace(out.String())
}

// tree describes all that is below a folder, in the notation of archive.
func tree(dir string) string {
	var lines []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch full := filepath.Join(dir, name); {
		case err != nil || name == ".":
		case entry.IsDir():
			lines = append(lines, name+"/")
		case entry.Type() == fs.ModeSymlink:
			lines = append(lines, name+"->"+must(os.Readlink(full)))
		default:
			lines = append(lines, name+"="+string(must(os.ReadFile(full))))
		}
		return nil
	})
	return strings.Join(lines, " ")
}

// archive makes a tar of "folder/", "file=content", "link->target", "hard=>target" and "device!".
func archive(entries ...string) []byte {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, entry := range entries {
		header, content := &tar.Header{Name: entry, Typeflag: tar.TypeDir, Mode: 0o4700}, ""
		before, after, isFile := strings.Cut(entry, "=")
		switch from, to, isLink := strings.Cut(entry, "->"); {
		case isFile && strings.HasPrefix(after, ">"):
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, before, after[1:]
		case isFile:
			header.Typeflag, header.Name, header.Size, content = tar.TypeReg, before, int64(len(after)), after
		case isLink:
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, from, to
		case strings.HasSuffix(entry, "!"):
			header.Typeflag = tar.TypeBlock
		}
		must(0, writer.WriteHeader(header))
		must(io.WriteString(writer, content))
	}
	must(0, writer.Close())
	return buffer.Bytes()
}

func gzipped(content []byte) []byte {
	var buffer bytes.Buffer
	writer := must(gzip.NewWriterLevel(&buffer, gzip.NoCompression))
	must(writer.Write(content))
	must(0, writer.Close())
	return buffer.Bytes()
}

func image(layers ...[]byte) v1.Image {
	img := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=/usr/bin", "GREETING=from the image"}},
	}))
	for _, layer := range layers {
		img = must(mutate.AppendLayers(img, static.NewLayer(layer, types.DockerUncompressedLayer)))
	}
	return img
}

// pushed serves an image from a registry on loopback, and returns its reference.
func pushed(t *testing.T, img v1.Image) string {
	t.Helper()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	reference := strings.TrimPrefix(server.URL, "http://") + "/test/python:1"
	check(t, remote.Write(must(name.ParseReference(reference)), img))
	return reference
}

// pythonLayer is a working Python, made of the host's with the libraries that it loads.
func pythonLayer(t *testing.T) []byte {
	t.Helper()
	const script = `
import glob, os, re, subprocess, sys, sysconfig, tarfile
binary, stdlib = os.path.realpath(sys.executable), sysconfig.get_path("stdlib")
loaded = subprocess.run(["ldd", binary, *glob.glob(stdlib + "/lib-dynload/*.so")], capture_output=True, text=True).stdout
unwanted = re.compile("/(tests?|site-packages|idlelib|config-[^/]*)(/|$)")
with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True, bufsize=1 << 18) as tar:
    for path in {binary, stdlib, "/usr/bin/env", *glob.glob("/usr/share/python-wheels"), *re.findall(r"(/\S+) \(0x", loaded)}:
        tar.add(path, filter=lambda entry: None if unwanted.search(entry.name) else entry)
    link = tarfile.TarInfo("usr/bin/python3")
    link.type, link.linkname = tarfile.SYMTYPE, binary
    tar.addfile(link)
`
	testkit.Need(t, "ldd")
	layer, err := exec.Command(testkit.Python(t), "-c", script).Output()
	check(t, err)
	return layer
}

// wheel returns a wheel's file name and content. Files are "name=content".
func wheel(project, version, requires string, files ...string) (string, []byte) {
	info := fmt.Sprintf("%s-%s.dist-info/", project, version)
	metadata := fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", project, version)
	if requires != "" {
		metadata += "Requires-Dist: " + requires + "\n"
	}
	var buffer bytes.Buffer
	writer := zip.NewWriter(&buffer)
	for _, file := range append(files,
		info+"METADATA="+metadata, info+"WHEEL=Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", info+"RECORD=",
	) {
		name, content, _ := strings.Cut(file, "=")
		must(io.WriteString(must(writer.Create(name)), content))
	}
	must(0, writer.Close())
	return fmt.Sprintf("%s-%s-py3-none-any.whl", project, version), buffer.Bytes()
}

func writeWheel(t *testing.T, dir, project, version, requires string, files ...string) string {
	t.Helper()
	name, content := wheel(project, version, requires, files...)
	check(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	return filepath.Join(dir, name)
}
