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
	"os"

	"github.com/sealbox-dev/sealbox/internal/environment"
)

//go:embed installer.py
var installer string

// The sandbox has a loopback of its own, so the port is always free. Keeping it
// fixed keeps the digests of two like builds alike, as pip records some URLs.
const (
	relayPort = 8399
	relay     = "http://127.0.0.1:8399"
)

// A job is one run of pip or npm. installer.py is given the exported fields.
type job struct {
	Tool      string   `json:"tool"`
	Arguments []string `json:"arguments"`
	Inherit   bool     `json:"inherit"`
	Port      int      `json:"port"`

	files map[string][]byte // that the arguments name
	// serve writes what the tool asks for, or returns errNotListed.
	serve func(ctx context.Context, link string, to io.Writer) error
	// explain returns what best says why the tool failed, given the best so far and its next line.
	explain               func(best, line string) string
	errMissing, errFailed error
}

// install runs a job in a sandbox of base, and unpacks what it has installed into a folder.
func (b *builder) install(ctx context.Context, base *environment.Environment, job *job, into *os.Root) error {
	b.say("Installing packages with %s in a sandbox with no network", job.Tool)
	s, err := b.startSession(ctx, base)
	if err != nil {
		return err
	}
	defer s.close()
	if err := b.runJob(ctx, s, job); err != nil {
		return err
	}
	b.say("Saving the packages")
	return b.export(ctx, s, job, into)
}

// runJob installs the job's packages in the session, where they then wait.
func (b *builder) runJob(ctx context.Context, s *session, job *job) error {
	for name, content := range job.files {
		if err := s.sandbox.Put(ctx, name, int64(len(content)), bytes.NewReader(content)); err != nil {
			return err
		}
	}
	var reason string
	job.Port = relayPort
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
			Missing  bool
			Exit     *int
		}
		if json.Unmarshal(out.Bytes(), &events) != nil {
			return errors.New("a package interfered with the build")
		}
		code = ""
		for _, event := range events {
			switch {
			case event.Missing:
				return job.errMissing
			case event.Exit != nil && *event.Exit == 0:
				return nil
			case event.Exit != nil:
				return fmt.Errorf("%w: %.300s", job.errFailed, cmp.Or(reason, fmt.Sprint("exit code ", *event.Exit)))
			case event.Get != "":
				if code, err = b.answer(ctx, s, job, event.Get); err != nil {
					return err
				}
			default:
				b.say("  %s", event.Say)
				reason = job.explain(reason, event.Say)
			}
		}
	}
}

// answer puts what the tool asked for into the sandbox, and returns the code that hands it over.
func (b *builder) answer(ctx context.Context, s *session, job *job, link string) (string, error) {
	file, err := os.CreateTemp(b.scratch, "")
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return "", err
	}
	if err := job.serve(ctx, link, file); errors.Is(err, errNotListed) {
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

func (b *builder) export(ctx context.Context, s *session, job *job, root *os.Root) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	archive, stdout := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		stdout.CloseWithError(s.run(ctx, "export_"+job.Tool+"()", nil, b.MaxBytes, stdout))
	}()
	err := (&unpacker{root: root, maxBytes: b.MaxBytes, noLinks: true}).unpack(ctx, b.watch(ctx, archive))
	cancel()
	_ = archive.Close()
	<-done
	return err
}
