//go:build linux

package envbuild

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/environment"
)

// DefaultRegistry is where npm packages come from when no other registry is named.
const DefaultRegistry = "https://registry.npmjs.org"

const tryNode = `import subprocess
if (done := subprocess.run(["node", "-e", ""], capture_output=True, text=True)).returncode:
    raise OSError(done.stderr.strip() or f"exit code {done.returncode}")`

const npmName = `(@\w[\w.-]{0,213}/[\w.-]{0,213}\w|\w[\w.-]{0,213})`

var (
	npmPage = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^/` + npmName + `$`) })
	// After the name may come a version, a range or a tag, or the real name of an alias.
	npmSpec = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^` + npmName + `(@npm:` + npmName + `)?(@[^:/]+)?$`) })
)

// findNode returns the record's path for Options.Node, which on the host may also be a command's name or a prefix.
func (b *builder) findNode() (string, error) {
	if b.Node == "" || b.Image != "" {
		return b.Node, nil
	}
	for _, name := range []string{b.Node, filepath.Join(b.Node, "bin/node")} {
		if found, err := exec.LookPath(name); err == nil {
			return filepath.Abs(found)
		}
	}
	return "", fmt.Errorf("no Node.js at %q: name the program itself, which `node -p process.execPath` prints", b.Node)
}

func (b *builder) planNPM() (*job, error) {
	// The short form of a package's page has all that an install needs.
	r := registry{b.newMirror("application/vnd.npm.install-v1+json, application/json;q=0.8", ErrRegistry)}
	var err error
	if r.index, err = url.Parse(cmp.Or(b.Registry, DefaultRegistry)); err != nil || !isWeb(r.index) {
		return nil, errors.New("the npm registry must be a URL that starts with https:// or http://")
	}
	job := &job{Tool: "npm", files: map[string][]byte{}, serve: r.serve, explain: explainNPM, errMissing: ErrNoNPM, errFailed: ErrNPM}
	job.Arguments = []string{
		"--registry=" + relay, "--no-audit", "--no-fund", "--no-update-notifier", "--no-progress",
		// The relay serves one request at a time, and the host has tried again already.
		"--maxsockets=1", "--fetch-retries=0", "--fetch-timeout=0",
	}
	for _, spec := range b.NPM {
		switch spec = strings.TrimSpace(spec); {
		case strings.Contains(spec, "://"):
			err = errors.New("a build cannot fetch URLs; download the file and give its path")
		case strings.HasSuffix(spec, ".tgz"), strings.HasSuffix(spec, ".tar.gz"):
			name := fmt.Sprintf("%d.tgz", len(job.files))
			job.files[name], err = os.ReadFile(spec)
			job.Arguments = append(job.Arguments, "../"+name)
		case npmSpec().MatchString(spec):
			job.Arguments = append(job.Arguments, spec)
		default:
			err = errors.New("it is not a package; write one such as lodash or lodash@4, or the path of a .tgz that `npm pack` made")
		}
		if err != nil {
			return nil, fmt.Errorf("cannot install %q: %w", spec, err)
		}
	}
	return job, nil
}

// explainNPM keeps the first error that is a sentence, and not a detail such as "code E404".
func explainNPM(best, line string) string {
	for _, prefix := range []string{"npm error ", "npm ERR! ", "ERROR: "} {
		reason, ok := strings.CutPrefix(line, prefix)
		if ok && best == "" && len(strings.Fields(reason)) > 2 {
			return reason
		}
	}
	return best
}

// addNPMPackages installs a job's packages, and returns their folder's path for the record.
func (b *builder) addNPMPackages(ctx context.Context, base *environment.Environment, job *job) (string, error) {
	if base.Node == nil {
		return "", ErrNoNPM
	}
	dir, recorded, err := b.folderFor(base, "npm")
	if err != nil {
		return "", err
	}
	root, err := makeRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	// Packages find each other only in a folder of this name.
	return path.Join(recorded, "node_modules"), b.install(ctx, base, job, root)
}

// A registry is a mirror for npm. It too serves only a package's page, and an archive that such a page has listed.
type registry struct{ *mirror }

func (r registry) serve(ctx context.Context, link string, to io.Writer) error {
	if address, ok := r.remote[link]; ok {
		return r.download(ctx, address, to)
	}
	if !npmPage().MatchString(link) {
		return errNotListed
	}
	return r.get(ctx, r.index.JoinPath(url.PathEscape(link[1:])), func(body io.Reader, base *url.URL) error {
		var page struct {
			Name     string                    `json:"name"`
			Tags     json.RawMessage           `json:"dist-tags,omitempty"`
			Versions map[string]map[string]any `json:"versions"`
		}
		if err := json.NewDecoder(http.MaxBytesReader(nil, io.NopCloser(body), maxPageBytes)).Decode(&page); err != nil {
			return fmt.Errorf("%w at %s: %w", ErrRegistry, base.Host, err)
		}
		for version, manifest := range page.Versions {
			dist, _ := manifest["dist"].(map[string]any)
			tarball, _ := dist["tarball"].(string)
			address, err := base.Parse(tarball)
			if err != nil || tarball == "" || !isWeb(address) {
				delete(page.Versions, version)
				continue
			}
			// npm records this link, so it is the same whichever registry has the file.
			archive := link + "/-/" + version + ".tgz"
			r.remote[archive], dist["tarball"] = address, relay+escapeLink(archive)
		}
		return json.NewEncoder(to).Encode(page)
	})
}
