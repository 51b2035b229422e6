//go:build linux

// Bench measures sealbox and its peers side by side, with one Python, and
// checks every answer. docs/performance.md has the method and the figures.
//
//	go run ./bench --python PYTHON [--only REGEXP]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// bench is what every measurement needs.
type bench struct {
	ctx     context.Context
	python  string
	binary  string
	dir     string
	wrap    []string // a command that execs the server
	tasks   string   // HumanEval.jsonl.gz
	profile string   // an address for the servers' pprof, or empty
}

// These rows share a server, in this order.
var served = []measurement[*server]{
	{"print", (*server).print},
	{"pandas", (*server).pandas},
	{"callers", (*server).callers},
	{"cell", (*server).cell},
	{"lighter", (*server).lighter},
	{"tools", (*server).tools},
	{"true", (*server).runTrue},
	{"cases", (*server).cases},
	{"humaneval", (*server).humanEval},
	{"idle", (*server).idle},
	{"untouched", (*server).untouched},
	{"entries", (*server).entries},
	{"thousand", (*server).thousand},
	{"variables", (*server).variables},
	{"loops", (*server).loops},
	{"forks", (*server).forks},
}

// These start what they need.
var apart = []measurement[*bench]{
	{"cold", (*bench).cold},
	{"gvisor", (*bench).gvisor},
	{"growth", (*bench).growth},
	{"ledger", (*bench).ledger},
	{"flush", (*bench).flush},
	{"crowd", (*bench).crowd},
	{"stdout", (*bench).stdout},
	{"ports", (*bench).ports},
	{"egress", (*bench).egress},
}

type measurement[T any] struct {
	name string
	run  func(T) error
}

func wanted[T any](all []measurement[T], names *regexp.Regexp) []measurement[T] {
	return slices.DeleteFunc(all, func(m measurement[T]) bool { return !names.MatchString(m.name) })
}

// measure goes on past a row that fails, as for want of its peer.
func measure[T any](rows []measurement[T], on T) error {
	var failures []error
	for _, m := range rows {
		if err := m.run(on); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", m.name, err))
		}
	}
	return errors.Join(failures...)
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	b := new(bench)
	flag.StringVar(&b.python, "python", "python3", "a Python with pandas, ipykernel and jupyter_client")
	flag.StringVar(&b.binary, "sealbox", "", "the binary to measure (default: a build of this checkout)")
	flag.StringVar(&b.profile, "pprof", "", "an `address` at which each server offers /debug/pprof/")
	flag.StringVar(&b.tasks, "humaneval", "", "HumanEval.jsonl.gz, for its row; --python then needs the package human-eval")
	only := flag.String("only", "", "measure only the rows whose names match this `regexp`")
	flag.Parse()
	names, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	var stop func()
	b.ctx, stop = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if b.dir, err = os.MkdirTemp("", "sealbox-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.prepare(); err != nil {
		return err
	}

	fmt.Println("| Work | sealbox | Compared with | Ratio |\n|---|---|---|---|")
	if rows := wanted(served, names); len(rows) > 0 {
		err = b.settled(func(s *server) error { return errors.Join(s.awaitSpareBox(), measure(rows, s)) })
	}
	return errors.Join(err, measure(wanted(apart, names), b))
}

// prepare finds the interpreter itself, so that no peer pays for a shim, and builds sealbox.
func (b *bench) prepare() error {
	const describe = `import sys, pandas, ipykernel, jupyter_client
print(sys.executable)
print("Python", sys.version.split()[0] + ", pandas", pandas.__version__ + ", ipykernel", ipykernel.__version__)`
	said, err := output(exec.CommandContext(b.ctx, b.python, "-c", describe))
	if err != nil {
		return fmt.Errorf("--python needs pandas, ipykernel and jupyter_client: %w", err)
	}
	var versions string
	b.python, versions, _ = strings.Cut(strings.TrimSpace(said), "\n")
	fmt.Printf("%s; %d cores; uid %d\n\n", versions, runtime.NumCPU(), os.Getuid())
	if b.binary != "" {
		return nil
	}
	b.binary = filepath.Join(b.dir, "sealbox")
	build := exec.CommandContext(b.ctx, "go", "build", "-o", b.binary, "github.com/sealbox-dev/sealbox/cmd/sealbox")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err = output(build)
	return err
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, &stderr)
	}
	return string(stdout), nil
}

func row(work, ours, theirs, ratio string) {
	fmt.Printf("| %s | %s | %s | %s |\n", work, ours, theirs, ratio)
}
