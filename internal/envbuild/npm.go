//go:build linux

package envbuild

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/mirror"
)

const tryNode = `import subprocess
if (done := subprocess.run(["node", "-e", ""], capture_output=True, text=True)).returncode:
    raise OSError(done.stderr.strip() or f"exit code {done.returncode}")`

// After the name may come a version, a range or a tag, or the real name of an alias.
var npmSpec = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^` + mirror.NPMName + `(@npm:` + mirror.NPMName + `)?(@[^:/]+)?$`)
})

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
	registry, err := b.Sources.NPM(&b.Egress)
	if err != nil {
		return nil, err
	}
	job := &job{
		Tool: "npm", files: map[string][]byte{}, rule: egress.NPM, host: mirror.RegistryHost, mirror: registry,
		explain: explainNPM, errMissing: ErrNoNPM, errFailed: ErrNPM,
	}
	job.Arguments = []string{
		"--registry=" + mirror.RegistryURL, "--no-audit", "--no-fund", "--no-update-notifier", "--no-progress",
		"--fetch-retries=0", "--fetch-timeout=0", // the host has tried again already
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
