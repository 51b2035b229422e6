//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

// server is `sealbox serve` with its default settings and a new home.
type server struct {
	*bench
	*client.Client
	process    *exec.Cmd
	home       string
	url, token string
	keys       []receipt.Key
	http       *connections

	mu      sync.Mutex
	answers []answer // not checked yet
}

type answer struct {
	body []byte
	job  job
}

// A job is code, what it prints, and the bytes of the files that it makes.
type job struct {
	code, stdout string
	written      int
}

// withServer runs work against a server, then checks all the answers that it got.
func (b *bench) withServer(work func(*server) error, flags ...string) error {
	s := &server{bench: b}
	home, err := os.MkdirTemp(b.dir, "home")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	s.home = home
	if err := s.start(home, flags); err != nil {
		return err
	}
	defer func() {
		_ = s.process.Process.Signal(syscall.SIGTERM)
		_ = s.process.Wait()
	}()
	if err := s.connect(home); err != nil {
		return err
	}
	return errors.Join(work(s), s.check())
}

func (b *bench) sealbox(home string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.ctx, b.binary, args...)
	cmd.Env = append(os.Environ(), "SEALBOX_HOME="+home)
	return cmd
}

func (s *server) start(home string, flags []string) error {
	log, err := os.Create(filepath.Join(home, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	if s.profile != "" {
		flags = append(flags, "--metrics-listen", s.profile)
	}
	s.process = s.sealbox(home, append([]string{"serve", "--listen", "127.0.0.1:0", "--python", s.python}, flags...)...)
	if s.wrap != nil {
		wrapped := exec.CommandContext(s.ctx, s.wrap[0], append(slices.Clone(s.wrap[1:]), s.process.Args...)...)
		wrapped.Env, s.process = s.process.Env, wrapped
	}
	s.process.Stdout, s.process.Stderr = log, log
	return s.process.Start()
}

func (s *server) connect(home string) error {
	for deadline := time.Now().Add(2 * time.Minute); s.url == ""; time.Sleep(20 * time.Millisecond) {
		log, _ := os.ReadFile(filepath.Join(home, "log"))
		_, rest, _ := strings.Cut(string(log), "sealbox is listening on ")
		if url, _, whole := strings.Cut(rest, "\n"); whole {
			s.url = url
		} else if time.Now().After(deadline) || s.ctx.Err() != nil {
			return fmt.Errorf("sealbox serve did not start:\n%s", log)
		}
	}
	s.http = &connections{address: strings.TrimPrefix(s.url, "http://"), idle: make(chan *connection, 16)}
	token, err := output(s.sealbox(home, "token", "create", "--tenant", "bench"))
	if err != nil {
		return err
	}
	s.token = strings.TrimSpace(token)
	pem, err := output(s.sealbox(home, "key", "public"))
	if err != nil {
		return err
	}
	if s.keys, err = receipt.ParseKeys([]byte(pem)); err != nil {
		return err
	}
	s.Client, err = client.New(s.url, client.Options{Token: s.token, Keys: s.keys})
	return err
}

// call returns a task that runs the job in a sandbox, or with none as a
// one-shot. Answers are checked later, so that calls follow with no pause.
func (s *server) call(sandbox string, j job) task {
	path := "/api/v1/executions"
	if sandbox != "" {
		path = "/api/v1/sandboxes/" + sandbox + "/executions"
	}
	body, _ := json.Marshal(client.Request{Code: j.code})
	request := s.http.post(path, s.token, body)
	return func() error {
		reply, err := s.http.send(request)
		if err != nil {
			return errors.Join(s.ctx.Err(), err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.answers = append(s.answers, answer{reply, j})
		return nil
	}
}

// check verifies each answer's receipt, code, status, output and files.
func (s *server) check() error {
	for _, a := range s.answers {
		result, signed, err := receipt.OpenResult(a.body, s.keys)
		switch {
		case err != nil:
			return err
		case signed.Requested.Code != receipt.Digest([]byte(a.job.code)):
			return fmt.Errorf("the receipt for %q names other code", a.job.code)
		case result.Status != receipt.StatusOK || result.Stdout != a.job.stdout || len(result.Truncated) > 0:
			return fmt.Errorf("%q ended %s with %.200q and %.500q", a.job.code, result.Status, result.Stdout, result.Stderr)
		}
		returned := 0
		for _, file := range result.Files {
			returned += len(file.Content)
		}
		if returned != a.job.written {
			return fmt.Errorf("%q returned %d bytes of files, not %d", a.job.code, returned, a.job.written)
		}
	}
	s.answers = nil
	return nil
}

// notebook makes a memory sandbox and runs a first cell in it.
func (s *server) notebook(first job) (string, error) {
	sandbox, err := s.CreateSandbox(s.ctx, client.SandboxRequest{State: client.StateMemory})
	if err != nil {
		return "", err
	}
	return sandbox.ID, s.call(sandbox.ID, first)()
}

// settle waits until the server has stopped loading libraries and starting spare boxes.
func (s *server) settle() error {
	for range 2 {
		if err := s.call("", sumColumn)(); err != nil {
			return err
		}
		s.rest()
	}
	return nil
}

// awaitSpareBox outwaits a server's delay in replacing the warm box that a
// tenant took. Loading that would slow whichever side was being measured.
func (s *server) awaitSpareBox() error {
	time.Sleep(17 * time.Second)
	return s.settle()
}

// rest waits until the server and its boxes have nothing to do.
func (s *server) rest() {
	for busy := true; busy && s.ctx.Err() == nil; {
		before := ticks(family(s.process.Process.Pid))
		time.Sleep(500 * time.Millisecond)
		change := ticks(family(s.process.Process.Pid)) - before // below zero if processes have ended
		busy = change > 2 || change < 0
	}
}
