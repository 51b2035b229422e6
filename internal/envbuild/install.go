//go:build linux

package envbuild

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/mirror"
)

//go:embed installer.py
var installer string

const (
	maxSilence   = time.Hour
	maxToolBytes = 1 << 30 // of what pip or npm prints
)

var errSilent = errors.New("the build has made no progress for an hour")

// A job is one run of pip or npm. installer.py is given the exported fields.
type job struct {
	Tool      string   `json:"tool"`
	Arguments []string `json:"arguments"`
	Inherit   bool     `json:"inherit"`

	files  map[string][]byte // that the arguments name
	rule   string            // its one way out
	host   string            // to which that leads
	mirror *mirror.Mirror    // nil if all comes from a folder
	local  localPackages
	// explain returns what best says why the tool failed, given the best so far and its next line.
	explain               func(best, line string) string
	errMissing, errFailed error
}

// downloads bounds what a job fetches, and ends the job if a download fails.
type downloads struct {
	builder *builder
	fail    context.CancelCauseFunc
	silence *time.Timer
	fetched atomic.Int64
}

func (d *downloads) watch(ctx context.Context, file io.Reader) io.Reader {
	return &meter{ctx: ctx, source: d.builder.watch(ctx, file), spend: func(bytes int64) error {
		d.silence.Reset(maxSilence)
		if d.fetched.Add(bytes) <= d.builder.MaxBytes {
			return nil
		}
		err := fmt.Errorf("%w: its packages come to more than %s", ErrTooLarge, size(d.builder.MaxBytes))
		d.fail(err)
		return err
	}}
}

// wayOut leads to the job's mirror and the user's files, and nowhere else.
func (b *builder) wayOut(job *job, d *downloads) (*egress.Gateway, error) {
	index := http.NotFoundHandler()
	if m := job.mirror; m != nil {
		m.Transport, m.Watch, m.Failed = b.retrying(m.Transport), d.watch, func(_ *http.Request, err error) { d.fail(err) }
		index = m
	}
	// The downloads have a bound of their own, and a connection is silent while the host tries again.
	out := egress.Config{
		Services:    map[string]egress.Service{job.rule: {Host: job.host, Handler: job.local.before(index, d)}},
		MaxTransfer: 1 << 62, Idle: maxSilence,
	}
	out.Complete()
	grant := egress.Grant{Allow: []string{job.rule}}
	gateway, err := out.Open("", grant)
	gateway.Permit(grant.Rules())
	return gateway, err
}

// install runs a job in a sandbox of base, and unpacks what it has installed into a folder.
func (b *builder) install(ctx context.Context, base *environment.Environment, job *job, into *os.Root) error {
	b.say("Installing packages with %s in a sandbox", job.Tool)
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d := &downloads{builder: b, fail: fail, silence: time.AfterFunc(maxSilence, func() { fail(errSilent) })}
	defer d.silence.Stop()
	gateway, err := b.wayOut(job, d)
	if err != nil {
		return err
	}
	s, err := b.startSession(ctx, base, gateway)
	if err != nil {
		return err
	}
	defer s.close()
	err = b.runJob(running, s, job, d.silence)
	gateway.Shut()
	if err = cmp.Or(context.Cause(running), err); err != nil {
		return err
	}
	b.say("Saving the packages")
	return s.read(ctx, "export_"+job.Tool+"()", nil, b.MaxBytes, func(archive io.Reader) error {
		return (&unpacker{root: into, maxBytes: b.MaxBytes, noLinks: true}).unpack(ctx, b.watch(ctx, archive))
	})
}

// runJob installs the job's packages in the session, where they then wait.
func (b *builder) runJob(ctx context.Context, s *session, job *job, silence *time.Timer) error {
	for name, content := range job.files {
		if err := s.sandbox.Put(ctx, name, int64(len(content)), bytes.NewReader(content)); err != nil {
			return err
		}
	}
	stdin, err := json.Marshal(job)
	if err != nil {
		return err
	}
	return s.read(ctx, installer+"\ninstall()\n", stdin, maxToolBytes, func(events io.Reader) error {
		var reason string
		lines, exit := bufio.NewScanner(events), 1
		for lines.Scan() {
			var event struct {
				Say     string
				Missing bool
				Exit    *int
			}
			switch silence.Reset(maxSilence); {
			case json.Unmarshal(lines.Bytes(), &event) != nil:
				return errors.New("a package interfered with the build")
			case event.Missing:
				return job.errMissing
			case event.Exit != nil:
				exit = *event.Exit
			default:
				b.say("  %s", event.Say)
				reason = job.explain(reason, event.Say)
			}
		}
		if lines.Err() != nil || exit == 0 {
			return lines.Err()
		}
		return fmt.Errorf("%w: %.300s", job.errFailed, cmp.Or(reason, fmt.Sprint("exit code ", exit)))
	})
}
