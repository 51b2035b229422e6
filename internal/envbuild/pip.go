//go:build linux

package envbuild

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
)

func (b *builder) planPip() (*job, error) {
	m := b.newMirror("text/html", ErrIndex)
	job := &job{Tool: "pip", Inherit: b.Python != "" || b.Image != "", serve: m.serve, explain: explainPip, errMissing: ErrNoPip, errFailed: ErrPip}
	job.Arguments = []string{"--no-warn-script-location", "--index-url=" + relay + "/simple/"}
	if b.Wheels != "" {
		all, err := m.offerFolder(b.Wheels)
		if err != nil {
			return nil, err
		}
		job.Arguments = []string{"--no-warn-script-location", "--no-index", "--find-links=" + relay + folderPage}
		if len(b.Pip) == 0 && b.Requirements == nil {
			job.Arguments = append(job.Arguments, all...)
		}
	} else {
		var err error
		if m.index, err = url.Parse(cmp.Or(b.Index, DefaultIndex)); err != nil || !isWeb(m.index) {
			return nil, errors.New("the package index must be a URL that starts with https:// or http://; for a folder, use --wheels")
		}
	}
	if b.Requirements != nil {
		job.Arguments = append(job.Arguments, "--requirement=requirements.txt")
		job.files = map[string][]byte{"requirements.txt": b.Requirements}
	}
	for _, requirement := range b.Pip {
		argument, err := m.argument(strings.TrimSpace(requirement))
		if err != nil {
			return nil, fmt.Errorf("cannot install %q: %w", requirement, err)
		}
		job.Arguments = append(job.Arguments, argument)
	}
	return job, nil
}

// argument returns what to tell pip of a requirement.
func (m *mirror) argument(requirement string) (string, error) {
	switch {
	case requirement == "" || requirement[0] == '-':
		return "", errors.New("it is not a package; write one such as pandas or pandas==2.2.3")
	case strings.Contains(requirement, "://"):
		return "", errors.New("a build cannot fetch URLs; download the file and give its path")
	case projectOf(filepath.Base(requirement)) != "":
		if !exists(requirement) {
			return "", errors.New("there is no such file")
		}
		return relay + m.offerFile(requirement), nil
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
