// Package envtest makes images and packages for tests, with no network.
package envtest

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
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
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// Archive makes a tar of "folder/", "file=content", "link->target", "hard=>target" and "device!".
func Archive(entries ...string) []byte {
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
		testkit.Must(0, writer.WriteHeader(header))
		testkit.Must(io.WriteString(writer, content))
	}
	testkit.Must(0, writer.Close())
	return buffer.Bytes()
}

// Gzipped wraps content without making it smaller.
func Gzipped(content []byte) []byte {
	var buffer bytes.Buffer
	writer := testkit.Must(gzip.NewWriterLevel(&buffer, gzip.NoCompression))
	testkit.Must(writer.Write(content))
	testkit.Must(0, writer.Close())
	return buffer.Bytes()
}

// Image stacks layers for this machine.
func Image(layers ...[]byte) v1.Image {
	img := testkit.Must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=/usr/bin", "GREETING=from the image"}},
	}))
	for _, layer := range layers {
		img = testkit.Must(mutate.AppendLayers(img, static.NewLayer(layer, types.DockerUncompressedLayer)))
	}
	return img
}

// Pushed serves an image from a registry on loopback, and returns its reference.
func Pushed(t *testing.T, img v1.Image) string {
	t.Helper()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	reference := strings.TrimPrefix(server.URL, "http://") + "/test/python:1"
	testkit.Must(0, remote.Write(testkit.Must(name.ParseReference(reference)), img))
	return reference
}

// PythonLayer is a working Python, made of the host's with the libraries that it loads.
func PythonLayer(t *testing.T) []byte {
	t.Helper()
	const script = `
import glob, os, re, subprocess, sys, sysconfig, tarfile
binary, stdlib = os.path.realpath(sys.executable), sysconfig.get_path("stdlib")
unwanted = re.compile("/(tests?|site-packages|idlelib|lib2to3|tkinter|pydoc_data|config-[^/]*|_(test|tkinter|codecs|db|gdbm|sqlite|curses).*)(/|$)")
modules = [path for path in glob.glob(stdlib + "/lib-dynload/*.so") if not unwanted.search(path)]
loaded = subprocess.run(["ldd", binary, *modules], capture_output=True, text=True).stdout
with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True, bufsize=1 << 18) as tar:
    for path in {binary, stdlib, "/usr/bin/env", *glob.glob("/usr/share/python-wheels"), *re.findall(r"(/\S+) \(0x", loaded)}:
        tar.add(path, filter=lambda entry: None if unwanted.search(entry.name) else entry)
    link = tarfile.TarInfo("usr/bin/python3")
    link.type, link.linkname = tarfile.SYMTYPE, binary
    tar.addfile(link)
`
	testkit.Need(t, "ldd")
	layer, err := exec.Command(testkit.Python(t), "-c", script).Output()
	testkit.Must(0, err)
	return layer
}

// Wheel returns a wheel's file name and content. Files are "name=content".
func Wheel(project, version, requires string, files ...string) (string, []byte) {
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
		testkit.Must(io.WriteString(testkit.Must(writer.Create(name)), content))
	}
	testkit.Must(0, writer.Close())
	return fmt.Sprintf("%s-%s-py3-none-any.whl", project, version), buffer.Bytes()
}

// WriteWheel puts a Wheel into dir, and returns its path.
func WriteWheel(t *testing.T, dir, project, version, requires string, files ...string) string {
	t.Helper()
	name, content := Wheel(project, version, requires, files...)
	testkit.Must(0, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	return filepath.Join(dir, name)
}

// Saved is an image as "docker save" writes it.
func Saved(img v1.Image) []byte {
	var buffer bytes.Buffer
	testkit.Must(0, tarball.Write(testkit.Must(name.NewTag("localhost/test:1")), img, &buffer))
	return buffer.Bytes()
}

// EndlessBuild returns a folder with a source archive whose build never ends.
func EndlessBuild(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	testkit.Must(0, os.WriteFile(filepath.Join(dir, "slow-1.0.tar.gz"), Gzipped(Archive(
		"slow-1.0/pyproject.toml=[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
		"slow-1.0/backend.py=import time; time.sleep(600)",
	)), 0o644))
	return dir
}
