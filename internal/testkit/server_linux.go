package testkit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// ServerOptions say how to run `sealbox serve`. The zero value is a server on
// the default backend with Python(t).
type ServerOptions struct {
	Backend  string
	Python   string
	Args     []string // more flags
	Env      []string // more NAME=value pairs, for Command too
	Home     string   // a new one by default
	Wrap     []string // a command that execs its arguments, such as unshare
	WrapAll  bool     // for Command too
	Rootless bool     // run as an ordinary user, if the test is root

	MemoryCap int64 // bytes for the server and all that it starts
}

// Server is a real `sealbox serve` process on loopback, with a home of its own.
type Server struct {
	URL       string // changes with each start
	Home      string
	Token     string // of the tenant "test"
	PublicKey []byte // PEM

	options         ServerOptions
	binary, logFile string
	process         *exec.Cmd
	exited          <-chan struct{}
}

// StartServer returns a server that is ready for calls, and ends with the test. Its package needs Main.
func StartServer(t testing.TB, options ServerOptions) *Server {
	t.Helper()
	return startServer(t, options, false)
}

var sharedServers sync.Map // the options, as text → *sharedServer

type sharedServer struct {
	sync.Mutex
	server *Server
}

// SharedServer returns the one server with these options, which lasts until Main ends.
// The first test to ask starts it, and runs prepare on it.
func SharedServer(t testing.TB, options ServerOptions, prepare ...func(*Server)) *Server {
	t.Helper()
	found, _ := sharedServers.LoadOrStore(fmt.Sprintf("%#v", options), new(sharedServer))
	shared := found.(*sharedServer)
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		s := startServer(t, options, true)
		for _, step := range prepare {
			step(s)
		}
		shared.server = s
	}
	return shared.server
}

func startServer(t testing.TB, options ServerOptions, shared bool) *Server {
	t.Helper()
	NeedBackend(t, options.Backend)
	options.Python = cmp.Or(options.Python, Python(t))
	options.Rootless = options.Rootless && os.Geteuid() == 0
	dir, err := os.MkdirTemp(Dir(), "server")
	if err == nil && options.Rootless {
		err = os.Chown(dir, serverUser, serverUser)
	}
	if err != nil {
		t.Fatal(err)
	}
	if options.MemoryCap > 0 {
		wrap, remove, err := Capped(options.MemoryCap)
		if err != nil {
			Missing(t, "a server's memory cannot be capped here: %v", err)
		}
		if options.Wrap = append(wrap, options.Wrap...); shared {
			AtExit(remove)
		} else {
			t.Cleanup(remove)
		}
	}
	s := &Server{Home: cmp.Or(options.Home, filepath.Join(dir, "home")), options: options, binary: Binary(t), logFile: filepath.Join(dir, "log")}
	if shared {
		AtExit(func() { _ = s.Stop() })
	} else {
		t.Cleanup(func() {
			_ = s.Stop()
			if log := s.Log(); t.Failed() {
				t.Logf("the end of the server's log:\n%s", log[max(0, len(log)-4000):])
			}
			_ = os.RemoveAll(dir)
		})
	}
	s.Start(t)
	s.Token = s.NewToken(t, "--tenant", "test")
	s.PublicKey = []byte(s.Run(t, "key", "public"))
	return s
}

const serverUser = 65534

// Command returns a sealbox command with the server's home and user.
func (s *Server) Command(args ...string) *exec.Cmd {
	argv := append([]string{s.binary}, args...)
	if s.options.WrapAll {
		argv = slices.Concat(s.options.Wrap, argv)
	}
	return s.command(argv)
}

func (s *Server) command(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "SEALBOX_") || strings.HasPrefix(pair, "OTEL_")
	})
	cmd.Env = slices.Concat(inherited, []string{"SEALBOX_HOME=" + s.Home}, s.options.Env)
	cmd.Dir = Dir()
	cmd.SysProcAttr = new(syscall.SysProcAttr)
	if s.options.Rootless {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: serverUser, Gid: serverUser}
	}
	return cmd
}

// Run runs a Command that must succeed, and returns its stdout.
func (s *Server) Run(t testing.TB, args ...string) string {
	t.Helper()
	cmd, stderr := s.Command(args...), new(bytes.Buffer)
	cmd.Stderr = stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("sealbox %s: %v\n%s", strings.Join(args, " "), err, stderr)
	}
	return string(stdout)
}

// NewToken returns the output of `sealbox token create` with these flags.
func (s *Server) NewToken(t testing.TB, flags ...string) string {
	t.Helper()
	return strings.TrimSuffix(s.Run(t, append([]string{"token", "create"}, flags...)...), "\n")
}

// Start starts the server again, after Stop or Kill.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	log, err := os.OpenFile(s.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	earlier := len(s.Log())
	argv := slices.Concat(s.options.Wrap, []string{s.binary, "serve", "--listen", "127.0.0.1:0", "--python", s.options.Python}, s.options.Args)
	if s.options.Backend != "" {
		argv = append(argv, "--backend", s.options.Backend)
	}
	process := s.command(argv)
	process.Stdout, process.Stderr = log, log
	exited, err := StartChild(process, syscall.SIGKILL)
	if err != nil {
		t.Fatal(err)
	}
	s.process, s.exited = process, exited
	Eventually(t, func() error {
		_, rest, _ := strings.Cut(s.Log()[earlier:], "sealbox is listening on ")
		if url, _, whole := strings.Cut(rest, "\n"); whole {
			s.URL = url
			return nil
		}
		select {
		case <-exited:
			t.Fatalf("sealbox serve ended with %v:\n%s", process.ProcessState, s.Log()[earlier:])
		default:
		}
		return fmt.Errorf("sealbox serve is not listening:\n%s", s.Log()[earlier:])
	})
}

// Pid returns the server's process id.
func (s *Server) Pid() int { return s.process.Process.Pid }

// Log returns all that the server has written, over all its starts.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.logFile)
	return string(log)
}

// Stop sends SIGTERM and is Wait.
func (s *Server) Stop() error {
	if s.process == nil {
		return nil
	}
	_ = s.process.Process.Signal(syscall.SIGTERM)
	return s.Wait()
}

// Wait waits for the server to end, and reports an unclean ending.
func (s *Server) Wait() error {
	select {
	case <-s.exited:
	case <-time.After(time.Minute):
		s.Kill()
		return errors.New("sealbox serve did not end within a minute")
	}
	if state := s.process.ProcessState; !state.Success() {
		return fmt.Errorf("sealbox serve ended with %v", state)
	}
	return nil
}

// Kill is kill -9.
func (s *Server) Kill() {
	_ = s.process.Process.Kill()
	<-s.exited
}
