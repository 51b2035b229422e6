//go:build linux

package envbuild

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/mirror"
)

func (b *builder) planPip() (*job, error) {
	job := &job{
		Tool: "pip", Inherit: b.Python != "" || b.Image != "", rule: egress.PyPI, host: mirror.IndexHost,
		Arguments: []string{"--no-warn-script-location", "--trusted-host=" + mirror.IndexHost},
		local:     localPackages{files: map[string]string{}}, explain: explainPip, errMissing: ErrNoPip, errFailed: ErrPip,
	}
	if b.Wheels != "" {
		all, err := job.local.offerFolder(b.Wheels)
		if err != nil {
			return nil, err
		}
		job.Arguments = append(job.Arguments, "--no-index", "--find-links="+indexOrigin+folderPage)
		if len(b.Pip) == 0 && b.Requirements == nil {
			job.Arguments = append(job.Arguments, all...)
		}
	} else {
		var err error
		if job.mirror, err = b.PyPI(&b.Egress); err != nil {
			return nil, fmt.Errorf("%w; for a folder, use --wheels", err)
		}
		job.Arguments = append(job.Arguments, "--index-url="+mirror.IndexURL)
	}
	if b.Requirements != nil {
		job.Arguments = append(job.Arguments, "--requirement=requirements.txt")
		job.files = map[string][]byte{"requirements.txt": b.Requirements}
	}
	for _, requirement := range b.Pip {
		argument, err := job.local.argument(strings.TrimSpace(requirement))
		if err != nil {
			return nil, fmt.Errorf("cannot install %q: %w", requirement, err)
		}
		job.Arguments = append(job.Arguments, argument)
	}
	return job, nil
}

// argument returns what to tell pip of a requirement.
func (l *localPackages) argument(requirement string) (string, error) {
	switch {
	case requirement == "" || requirement[0] == '-':
		return "", errors.New("it is not a package; write one such as pandas or pandas==2.2.3")
	case strings.Contains(requirement, "://"):
		return "", errors.New("a build cannot fetch URLs; download the file and give its path")
	case projectOf(filepath.Base(requirement)) != "":
		if !exists(requirement) {
			return "", errors.New("there is no such file")
		}
		return indexOrigin + l.offerFile(requirement), nil
	case requirement[0] == '.' || strings.Contains(requirement, "/"):
		return "", errors.New("a path must be that of a wheel (.whl) or a source archive (.tar.gz)")
	}
	return requirement, nil
}

func explainPip(best, line string) string {
	line = strings.TrimSpace(line)
	// The first only points at pip's manual, and what follows the second only repeats it more vaguely.
	if strings.HasPrefix(line, "ERROR: ResolutionImpossible") || strings.HasPrefix(best, "No matching distribution") {
		return best
	}
	for _, prefix := range []string{"ERROR: ", "× "} {
		if reason, ok := strings.CutPrefix(line, prefix); ok && !strings.HasPrefix(reason, "Encountered error") {
			return reason
		}
	}
	return best
}
