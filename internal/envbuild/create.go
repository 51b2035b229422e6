//go:build linux

package envbuild

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/mirror"
)

// DefaultMaxBytes bounds an environment unless Options say otherwise.
const DefaultMaxBytes = 16 << 30

// Errors that have a cure wrap one of these.
var (
	ErrTooLarge = errors.New("the environment is too large")
	ErrNoPython = errors.New("no Python found")
	ErrNoPip    = errors.New("this Python has neither pip nor ensurepip")
	ErrIndex    = mirror.ErrIndex
	ErrPip      = errors.New("pip failed")
	ErrNoNPM    = errors.New("npm packages need Node.js and npm, and a sandbox of this environment finds no npm")
	ErrRegistry = mirror.ErrRegistry
	ErrNPM      = errors.New("npm failed")
)

// Options describe an environment to make.
type Options struct {
	Dir  string // holds the named environments
	Name string

	// Python is on the host, or in Image. If either is set, its packages stay
	// beside any that are added. If neither is, python3 is used.
	Python string
	Image  string // a registry's reference, a tarball or an OCI layout

	Pip          []string // requirements, or files of packages
	Requirements []byte   // a requirements file
	// Wheels is a folder that stands in for the index. Without Pip or
	// Requirements, all that it holds is installed.
	Wheels string

	// Node is on the host, or in Image. Without it, the first on a guest's PATH is used, if there is one.
	Node string
	NPM  []string // packages as npm names them, or files that npm pack made

	mirror.Sources
	Egress egress.Config // how those are reached

	// Allow may be nil. It is asked before the build, and again before the
	// result takes the name. Its error ends Create.
	Allow func(context.Context) error

	MaxBytes int64
	Backend  box.Backend
	Progress func(line string) // may be nil; a line can hold a package's own text
}

func (o *Options) installs() bool { return len(o.Pip) > 0 || o.Requirements != nil || o.Wheels != "" }

func (o *Options) allow(ctx context.Context) error {
	if o.Allow == nil {
		return nil
	}
	return o.Allow(ctx)
}

type builder struct {
	Options
	scratch string // is removed afterwards
	version string // becomes the version's folder
	saying  sync.Mutex
}

func (b *builder) say(format string, args ...any) {
	if b.Progress != nil {
		b.saying.Lock()
		defer b.saying.Unlock()
		b.Progress(fmt.Sprintf(format, args...))
	}
}

// Create makes an environment, or replaces the one of that name. If it fails,
// or is killed, what had the name before still has it.
func Create(ctx context.Context, options Options) (*environment.Environment, error) {
	if err := environment.CheckName(options.Name); err != nil {
		return nil, err
	}
	if options.Name == environment.Default {
		return nil, errors.New(`"default" is the name of whichever Python a command is given: choose another, and pass it as --env`)
	}
	if err := options.allow(ctx); err != nil {
		return nil, err
	}
	options.MaxBytes = cmp.Or(options.MaxBytes, DefaultMaxBytes)
	options.Egress.Complete()
	build, err := beginBuild(options.Dir)
	if err != nil {
		return nil, err
	}
	defer build.end()

	b := &builder{Options: options, scratch: build.scratch(), version: build.version()}
	record, err := b.build(ctx, build.path)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	if err := options.allow(ctx); err != nil {
		return nil, err
	}
	if err := build.publish(options.Name, record); err != nil {
		return nil, err
	}
	return environment.Load(options.Dir, options.Name)
}

// build returns a record whose paths hold in folder, and in the final one.
func (b *builder) build(ctx context.Context, folder string) (environment.Record, error) {
	// Faults in the request are reported before a long download.
	var pip, npm *job
	var err error
	if b.installs() {
		pip, err = b.planPip()
	}
	if len(b.NPM) > 0 && err == nil {
		npm, err = b.planNPM()
	}
	if err != nil {
		return environment.Record{}, err
	}
	record, err := b.base(ctx)
	if err != nil {
		return record, err
	}
	if record.Node, err = b.findNode(); err != nil {
		return record, err
	}
	env, err := environment.Describe(folder, record)
	if err != nil {
		return record, err
	}
	if npm != nil {
		if record.NodeModules, err = b.addNPMPackages(ctx, env, npm); err != nil {
			return record, err
		}
	}
	if pip != nil {
		base := record.Python
		if record.Python, err = b.addPackages(ctx, env, base, pip); err != nil {
			return record, err
		}
		if record.Root == "" {
			record.Base = base // so that no package has a say in what guests see of the host
		}
	}
	if env, err = environment.Describe(folder, record); err != nil {
		return record, err
	}
	b.say("Trying it in a sandbox")
	if record.PythonVersion, err = b.try(ctx, env); err != nil {
		return record, err
	}
	record.Source, record.Created = b.source(), time.Now().UTC().Truncate(time.Second)
	return record, nil
}

func (b *builder) base(ctx context.Context) (environment.Record, error) {
	if b.Image == "" {
		env, err := environment.Find(ctx, b.Python, "")
		if err != nil {
			return environment.Record{}, err
		}
		return environment.Record{Python: strings.TrimPrefix(env.Python, environment.Aside), PythonVersion: env.Version}, nil
	}
	image, err := b.unpackImage(ctx, filepath.Join(b.version, "root"))
	if err != nil {
		return environment.Record{}, fmt.Errorf("image %s: %w", b.Image, err)
	}
	return environment.Record{
		Python: image.python,
		Root:   filepath.Join(filepath.Base(b.version), "root"),
		// This makes the environment's digest cover all of the image's files.
		Variables: append(image.variables, "SEALBOX_IMAGE=sha256:"+image.digest),
	}, nil
}

func (b *builder) try(ctx context.Context, env *environment.Environment) (version string, err error) {
	const broken = "its Python does not work in a sandbox: %w"
	session, err := b.startSession(ctx, env, nil)
	if err != nil {
		return "", fmt.Errorf(broken, err)
	}
	defer session.close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	var out strings.Builder
	err = session.run(ctx, `print("%d.%d.%d" % __import__("sys").version_info[:3], end="")`, nil, 64, &out)
	if err == nil && (out.Len() == 0 || strings.Trim(out.String(), "0123456789.") != "") {
		err = fmt.Errorf("it gives its version as %q", out.String())
	}
	if err != nil {
		return "", fmt.Errorf(broken, err)
	}
	if b.Node != "" {
		if err := session.run(ctx, tryNode, nil, 64, io.Discard); err != nil {
			return "", fmt.Errorf("its Node.js does not work in a sandbox: %w", err)
		}
	}
	return out.String(), nil
}

func (b *builder) source() string {
	parts := slices.Concat([]string{b.Image, b.Python, b.Node, b.Wheels}, b.Pip, b.NPM)
	if b.Requirements != nil {
		parts = append(parts, "a requirements file")
	}
	return cmp.Or(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", "), "python3")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
