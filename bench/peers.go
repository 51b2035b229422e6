//go:build linux

package main

import (
	"bufio"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// expect returns a task that runs a command and checks what it prints.
func expect(stdout string, command func() *exec.Cmd) task {
	return func() error {
		got, err := output(command())
		if err == nil && got != stdout {
			err = fmt.Errorf("%s printed %q, not %q", command().Path, got, stdout)
		}
		return err
	}
}

func (b *bench) inBubblewrap(argv ...string) *exec.Cmd {
	walls := []string{"--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"}
	return exec.CommandContext(b.ctx, "bwrap", append(walls, argv...)...)
}

func (b *bench) bubblewrap(j job) task {
	return expect(j.stdout, func() *exec.Cmd { return b.inBubblewrap(b.python, "-c", j.code) })
}

func (b *bench) runscDo(j job) task {
	args := []string{"--root", filepath.Join(b.dir, "runsc"), "--network=none", "--ignore-cgroups", "do", b.python, "-c", j.code}
	if os.Geteuid() != 0 {
		args = append([]string{"--rootless"}, args...)
	}
	return expect(j.stdout, func() *exec.Cmd { return exec.CommandContext(b.ctx, "runsc", args...) })
}

//go:embed peers.py
var peerDriver string

// A driven peer is behind a driver that times its calls from Python.
type driven struct {
	orders  io.Writer
	replies *json.Decoder
	pid     int
}

// withDriven starts a peer. The arguments are those of peers.py.
func (b *bench) withDriven(args []string, work func(*driven) error) error {
	driver := exec.CommandContext(b.ctx, b.python, append([]string{"-c", peerDriver}, args...)...)
	driver.Env = append(os.Environ(), "IPYTHONDIR="+b.dir, "JUPYTER_RUNTIME_DIR="+b.dir)
	driver.Stderr = os.Stderr
	orders, err := driver.StdinPipe()
	if err != nil {
		return err
	}
	replies, err := driver.StdoutPipe()
	if err != nil {
		return err
	}
	if err := driver.Start(); err != nil {
		return err
	}
	k := &driven{orders: orders, replies: json.NewDecoder(bufio.NewReader(replies))}
	if err = k.replies.Decode(&k.pid); err == nil {
		err = work(k)
	}
	return errors.Join(err, orders.Close(), driver.Wait())
}

func (k *driven) times(n int, j job) sampler {
	return func() (sample, error) {
		if err := json.NewEncoder(k.orders).Encode([]any{j.code, j.stdout, n}); err != nil {
			return nil, err
		}
		var taken []time.Duration
		err := k.replies.Decode(&taken)
		return taken, err
	}
}
