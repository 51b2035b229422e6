//go:build linux

package envbuild

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// unpacked is an image on disk.
type unpacked struct {
	digest    string // of its configuration, which names every layer
	python    string
	variables []string
}

// unpackImage puts an image's files into dir, and runs none of them.
func (b *builder) unpackImage(ctx context.Context, dir string) (*unpacked, error) {
	image, err := b.openImage(ctx)
	if err != nil {
		return nil, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	if config.OS != "" && config.OS != "linux" || config.Architecture != "" && config.Architecture != runtime.GOARCH {
		return nil, fmt.Errorf("it is for %q, and this machine is linux/%s", config.OS+"/"+config.Architecture, runtime.GOARCH)
	}
	digest, err := image.ConfigName()
	if err != nil {
		return nil, err
	}
	layers, err := image.Layers()
	if err != nil {
		return nil, err
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return nil, fmt.Errorf("it is damaged: it has %d layers and lists %d", len(layers), len(config.RootFS.DiffIDs))
	}

	root, err := makeRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	u := &unpacker{root: root, maxBytes: b.MaxBytes, whiteouts: true}
	for i, layer := range layers {
		b.say("Unpacking layer %d of %d", i+1, len(layers))
		if err := b.unpackLayer(ctx, u, layer, config.RootFS.DiffIDs[i]); err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}

	variables := imageVariables(config.Config.Env)
	python, err := findPython(root, b.Python, lookup(variables, "PATH"))
	if err != nil {
		return nil, err
	}
	return &unpacked{digest: digest.Hex, python: python, variables: variables}, nil
}

func (b *builder) unpackLayer(ctx context.Context, u *unpacker, layer v1.Layer, want v1.Hash) error {
	archive, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer archive.Close()
	hash := sha256.New()
	if err := u.unpack(ctx, bufio.NewReaderSize(b.watch(ctx, io.TeeReader(archive, hash)), 256<<10)); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != want.Hex {
		return errors.New("it is damaged: its content does not match its digest")
	}
	return nil
}

// watch reports every few seconds how much of a long read is done.
func (b *builder) watch(ctx context.Context, source io.Reader) io.Reader {
	var total int64
	last := time.Now()
	return &meter{ctx: ctx, source: source, spend: func(bytes int64) error {
		if total += bytes; time.Since(last) > 3*time.Second {
			last = time.Now()
			b.say("  %s so far", size(total))
		}
		return nil
	}}
}

func (b *builder) openImage(ctx context.Context) (v1.Image, error) {
	info, err := os.Stat(b.Image)
	switch {
	case err == nil && info.IsDir():
		return layoutImage(b.Image)
	case err == nil:
		return b.archiveImage(ctx)
	case looksLikeFile(b.Image):
		return nil, errors.Unwrap(err)
	}
	reference, err := name.ParseReference(b.Image)
	if err != nil {
		return nil, errors.New("it is neither a file nor a reference such as python:3.12-slim")
	}
	b.say("Pulling %s", reference.Name())
	return remote.Image(reference, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}),
		// The library's own retries, which ignore Retry-After, would multiply the transport's.
		remote.WithTransport(b.retrying(http.DefaultTransport)), remote.WithRetryStatusCodes(), remote.WithRetryPredicate(func(error) bool { return false }))
}

// looksLikeFile keeps a mistyped file name from being sent to a registry.
func looksLikeFile(image string) bool {
	switch filepath.Ext(image) {
	case ".tar", ".tgz", ".gz":
		return true
	}
	return strings.HasPrefix(image, "/") || strings.HasPrefix(image, ".")
}

// archiveImage reads what "docker save" writes, or an OCI layout in a tar.
func (b *builder) archiveImage(ctx context.Context) (v1.Image, error) {
	open := func() (io.ReadCloser, error) { return openArchive(b.Image) }
	if _, err := tarball.LoadManifest(open); err == nil {
		return tarball.Image(open, nil)
	}
	archive, err := open()
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	dir := filepath.Join(b.scratch, "layout")
	root, err := makeRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if err := (&unpacker{root: root, maxBytes: b.MaxBytes, noLinks: true}).unpack(ctx, archive); err != nil {
		return nil, fmt.Errorf("it is damaged, or is not an image: %w", err)
	}
	return layoutImage(dir)
}

func openArchive(path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var magic [2]byte
	if _, err := file.ReadAt(magic[:], 0); err != nil || magic != [2]byte{0x1f, 0x8b} {
		return file, nil // the tar reader explains a file too short to be one
	}
	plain, err := gzip.NewReader(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{plain, file}, nil
}

func layoutImage(dir string) (v1.Image, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("it is damaged, or is not an image: it has no readable manifest.json or index.json")
	}
	for depth := 0; err == nil && depth < 4; depth++ {
		var entry v1.Descriptor
		if entry, err = forThisMachine(index); err != nil {
			break
		}
		if !entry.MediaType.IsIndex() {
			return index.Image(entry.Digest)
		}
		index, err = index.ImageIndex(entry.Digest)
	}
	if err == nil {
		err = errors.New("it is damaged: its indexes nest too deeply")
	}
	return nil, err
}

func forThisMachine(index v1.ImageIndex) (v1.Descriptor, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return v1.Descriptor{}, err
	}
	found := map[v1.Hash]v1.Descriptor{} // one image may be listed once for each tag
	var last v1.Descriptor
	for _, entry := range manifest.Manifests {
		if entry.Platform == nil || entry.Platform.OS == "linux" && entry.Platform.Architecture == runtime.GOARCH {
			found[entry.Digest], last = entry, entry
		}
	}
	if len(found) != 1 {
		return last, fmt.Errorf("it holds %d images for linux/%s, and must hold one", len(found), runtime.GOARCH)
	}
	return last, nil
}

// imageVariables are an image's own, with a PATH if it sets none.
func imageVariables(all []string) []string {
	var variables []string
	for _, variable := range all {
		name, _, ok := strings.Cut(variable, "=")
		if ok && name != "" && name != "HOME" && name != "USER" && !strings.Contains(variable, "\x00") {
			variables = append(variables, variable)
		}
	}
	if lookup(variables, "PATH") == "" {
		variables = append(variables, "PATH="+defaultPath)
	}
	return variables
}

func lookup(variables []string, name string) (value string) {
	for _, variable := range variables {
		if rest, ok := strings.CutPrefix(variable, name+"="); ok {
			value = rest
		}
	}
	return value
}

// findPython returns the interpreter's path as a guest sees it, with its links
// kept: a virtual environment is known by the link that starts it.
func findPython(root *os.Root, wanted, searchPath string) (string, error) {
	candidates := []string{wanted}
	if !path.IsAbs(wanted) {
		candidates = nil
		for _, program := range []string{"python3", "python"} {
			if wanted != "" {
				program = wanted
			}
			for dir := range strings.SplitSeq(searchPath, ":") {
				candidates = append(candidates, path.Join("/", dir, program))
			}
		}
	}
	for _, candidate := range candidates {
		if resolved, err := resolve(root, candidate); err == nil {
			if info, err := root.Lstat(resolved); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
				return candidate, nil
			}
		}
	}
	if wanted != "" {
		return "", fmt.Errorf("%w: it has no program %q", ErrNoPython, wanted)
	}
	return "", fmt.Errorf("%w: it has no python3 on its PATH", ErrNoPython)
}

func makeRoot(dir string) (*os.Root, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return nil, err
	}
	return os.OpenRoot(dir)
}
