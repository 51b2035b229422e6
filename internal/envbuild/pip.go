//go:build linux

package envbuild

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

//go:embed installer.py
var installer string

// The sandbox has a loopback of its own, so the port is always free. Keeping it
// fixed keeps the digests of two like builds alike, as pip records some URLs.
const (
	relayPort = 8399
	relay     = "http://127.0.0.1:8399"
)

type pipJob struct {
	Arguments []string `json:"arguments"`
	Inherit   bool     `json:"inherit"`
	Port      int      `json:"port"`

	mirror    *mirror
	lastError string
}

func (b *builder) planPip() (*pipJob, error) {
	m := &mirror{client: &http.Client{Transport: b.transport()}, maxBytes: b.MaxBytes, watch: b.watch, local: map[string]string{}, remote: map[string]*url.URL{}}
	job := &pipJob{mirror: m, Port: relayPort, Inherit: b.Python != "" || b.Image != ""}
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

// runPip installs the job's packages in the session, where they then wait.
func (b *builder) runPip(ctx context.Context, s *session, job *pipJob) error {
	if b.Requirements != nil {
		if err := s.sandbox.Put(ctx, "requirements.txt", int64(len(b.Requirements)), bytes.NewReader(b.Requirements)); err != nil {
			return err
		}
	}
	stdin, err := json.Marshal(job)
	if err != nil {
		return err
	}
	for code := installer + "\nstart()\n"; ; stdin = nil {
		var out bytes.Buffer
		if err := s.run(ctx, code+"turn()", stdin, 8<<20, &out); err != nil {
			return err
		}
		var events []struct {
			Say, Get string
			NoPip    bool `json:"no_pip"`
			Exit     *int
		}
		if json.Unmarshal(out.Bytes(), &events) != nil {
			return errors.New("a package interfered with the build")
		}
		code = ""
		for _, event := range events {
			switch {
			case event.NoPip:
				return ErrNoPip
			case event.Exit != nil && *event.Exit == 0:
				return nil
			case event.Exit != nil:
				return fmt.Errorf("%w: %s", ErrPip, cmp.Or(job.lastError, fmt.Sprint("exit code ", *event.Exit)))
			case event.Get != "":
				if code, err = b.answer(ctx, s, job.mirror, event.Get); err != nil {
					return err
				}
			default:
				b.say("  %s", event.Say)
				job.note(event.Say)
			}
		}
	}
}

// note keeps the line of pip's output that best says why it failed.
func (job *pipJob) note(line string) {
	line = strings.TrimSpace(line)
	// The first only points at pip's manual, and what follows the second only repeats it more vaguely.
	if strings.HasPrefix(line, "ERROR: ResolutionImpossible") || strings.HasPrefix(job.lastError, "No matching distribution") {
		return
	}
	for _, prefix := range []string{"ERROR: ", "× "} {
		if reason, ok := strings.CutPrefix(line, prefix); ok && !strings.HasPrefix(reason, "Encountered error") {
			job.lastError = fmt.Sprintf("%.300s", reason)
		}
	}
}

// answer puts what pip asked for into the sandbox, and returns the code that hands it over.
func (b *builder) answer(ctx context.Context, s *session, m *mirror, link string) (string, error) {
	file, err := os.CreateTemp(b.scratch, "")
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return "", err
	}
	if err := m.serve(ctx, link, file); errors.Is(err, errNotListed) {
		return "answer(False)\n", nil
	} else if err != nil {
		return "", err
	}
	length, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return "", err
	}
	return "answer(True)\n", s.sandbox.Put(ctx, "answer", length, io.NewSectionReader(file, 0, length))
}
