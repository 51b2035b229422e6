package box_test

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

func bash(code string) box.Command {
	return box.Command{Argv: []string{"bash", "-c", code}, Cwd: "/workspace", Limits: limits}
}

func python(code string) box.Command {
	command := bash(`exec python3 -c "$CODE"`)
	command.Variables = map[string]string{"CODE": code}
	return command
}

// nextCell is one that needs the interpreter of the last.
func nextCell(code string) box.Call {
	call := cell(code, false)
	call.KeepState = true
	return call
}

func launch(t *testing.T, s *box.Sandbox, command box.Command) *box.Process {
	t.Helper()
	p, err := s.Start(t.Context(), command)
	testkit.Check(t, err)
	return p
}

// awaitLine reads until a process has printed a line.
func awaitLine(t *testing.T, p *box.Process) (line string) {
	t.Helper()
	if _, err := fmt.Fscanln(p.Stdout, &line); err != nil {
		t.Fatalf("%v: %s", err, wait(t, p).stderr.String())
	}
	return line
}

func wait(t *testing.T, p *box.Process) *result {
	t.Helper()
	r, stderr := new(result), make(chan error)
	go func() { _, err := io.Copy(&r.stderr, p.Stderr); stderr <- err }()
	_, err := io.Copy(&r.stdout, p.Stdout)
	testkit.Check(t, errors.Join(err, <-stderr))
	r.Outcome, err = p.Wait()
	testkit.Check(t, err)
	return r
}

func (r *result) wantEnd(t *testing.T, exit, signal int, stop box.Stop) {
	t.Helper()
	if r.Signal != signal || r.Stop != stop || (r.ExitCode == nil) != (signal != 0) || signal == 0 && *r.ExitCode != exit {
		t.Fatalf("%+v, exit %v\nstderr: %s", r.Outcome, *cmp.Or(r.ExitCode, new(-1)), r.stderr.String())
	}
}

func TestProcesses(t *testing.T) {
	for platform, start := range map[string]func(*testing.T) *box.Box{
		"namespaces": func(t *testing.T) *box.Box { return start(t, nil) },
		"gvisor":     func(t *testing.T) *box.Box { return onGVisor(t, nil) },
		"pod":        func(t *testing.T) *box.Box { return onGVisor(t, asPlainPod) },
	} {
		t.Run(platform, func(t *testing.T) {
			b := start(t)
			for name, test := range map[string]func(*testing.T, *box.Sandbox){
				"endings": processEndings, "walls": processWalls, "neighbours": processNeighbours, "streams": processStreams,
				"interpreter": processAndInterpreter, "files": processFiles, "limits": processLimits,
				"terminal": processTerminal, "keys": processKeys, "beside": processBesideACell,
			} {
				t.Run(name, func(t *testing.T) { test(t, open(t, b, receipt.StateMemory)) })
			}
		})
	}
}

func TestRunningProcessesDoNotCostTheBox(t *testing.T) {
	b := onGVisor(t, nil)
	for range 4 {
		s := open(t, b, receipt.StateMemory)
		for range 8 {
			launch(t, s, bash("exec sleep 600"))
		}
		s.Close()
	}
	run(t, open(t, b, receipt.StateMemory), cell("pass", false))
}

func TestAProcessCannotPassForAStandby(t *testing.T) {
	s := start(t, nil).Open(box.Spec{State: receipt.StateMemory, Limits: limits, Rollback: true})
	t.Cleanup(s.Close)
	command := bash("exec sleep 600")
	command.Limits.TimeoutSeconds = 5
	p := launch(t, s, command)
	run(t, s, cell(fmt.Sprintf("import os, struct; os.write(7, struct.pack('<II', 2, %d)); os._exit(1)", p.PID), false))
	wait(t, p).wantEnd(t, 0, 9, box.NotStopped)
}

func TestACallsLowerWorkspaceLimitEndsWithIt(t *testing.T) {
	s := open(t, start(t, nil), receipt.StateMemory)
	command := bash("read; head -c 2000000 /dev/zero >big")
	command.Stdin = true
	p := launch(t, s, command)
	small := nextCell("pass")
	small.Limits.WorkspaceMiB = 1
	run(t, s, small)
	testkit.Check(t, p.Stdin.Close())
	wait(t, p).wantEnd(t, 0, 0, box.NotStopped)
}

func processEndings(t *testing.T, s *box.Sandbox) {
	command := bash(`echo "$PWD $A $PIP_BREAK_SYSTEM_PACKAGES $PYTHONPATH"; echo no >&2; exit 7`)
	command.Cwd, command.Variables = "/tmp", map[string]string{"A": "a=b", "PATH": "/workspace"}
	r := wait(t, launch(t, s, command))
	r.wantStdout(t, "/tmp a=b 1 /dev/shm/.script/.site\n")
	r.wantEnd(t, 7, 0, box.NotStopped)

	p := launch(t, s, bash("echo $$; sleep 600; echo late"))
	if pid := awaitLine(t, p); pid != fmt.Sprint(p.PID) {
		t.Errorf("process %d calls itself %s", p.PID, pid)
	}
	testkit.Check(t, p.Signal(syscall.SIGTERM))
	wait(t, p).wantEnd(t, 0, 15, box.NotStopped)
	testkit.Check(t, p.Signal(syscall.SIGKILL))

	// One child is in a group of its own, and one has left the session and its parent.
	command = bash("set -m; sleep 600 & echo $! >child; set +m; (setsid sleep 600 & echo $! >daemon); wait")
	command.Limits.TimeoutSeconds = 2
	wait(t, launch(t, s, command)).wantEnd(t, 0, 9, box.StopTimeout)
	wait(t, launch(t, s, bash("while kill -0 $(<child) || kill -0 $(<daemon); do sleep 0.1; done"))).wantEnd(t, 0, 0, box.NotStopped)

	for program, exit := range map[string]int{"no-such-program": 127, "/workspace/child": 126, "child": 126} {
		command.Argv, command.Limits, command.Variables = []string{program}, limits, map[string]string{"PATH": "/nowhere:/workspace"}
		r := wait(t, launch(t, s, command))
		if r.wantEnd(t, exit, 0, box.NotStopped); !strings.HasPrefix(r.stderr.String(), program+": ") {
			t.Errorf("%s says %q", program, r.stderr.String())
		}
	}
	command.Cwd = "/nowhere"
	if _, err := s.Start(t.Context(), command); !errors.Is(err, box.ErrBadPath) {
		t.Error(err)
	}
	if _, err := s.Start(t.Context(), bash("a\x00b")); !errors.Is(err, box.ErrBadCommand) {
		t.Error(err)
	}
}

func processWalls(t *testing.T, s *box.Sandbox) {
	const describe = `
import ctypes, os, resource
libc = ctypes.CDLL(None, use_errno=True)
print([line for line in open("/proc/self/status") if line.startswith(("Cap", "Uid", "Gid", "NoNewPrivs", "Seccomp"))])
print(open("/proc/self/cgroup").read(), os.stat("/workspace").st_dev, os.stat("/dev/shm").st_dev, os.getsid(0) == os.getpid())
print([resource.getrlimit(limit) for limit in (resource.RLIMIT_NPROC, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE)])
print(libc.ptrace(7, 0, None, None), ctypes.get_errno(), libc.open(b"/proc/self/comm", os.O_WRONLY) < 0, libc.open(b"/proc/1/mem", 0))
print(libc.open(b"/dev/stdout", os.O_WRONLY) < 0)
if os.path.exists("/proc/self/ns/mnt"):
    print([os.readlink("/proc/self/ns/" + name) for name in sorted(os.listdir("/proc/self/ns"))])
`
	other := launch(t, s, bash("sleep 600")) // so that init has a descriptor to leak
	const descriptors = "import os; print(os.listdir('/proc/self/fd'))"
	first := run(t, s, cell(descriptors, false)).stdout.String()
	inCell := run(t, s, cell(describe, false))
	if inCell.stdout.Len() == 0 || !strings.Contains(inCell.stdout.String(), "\n-1 1 ") {
		t.Fatalf("the cell has no seccomp: %s%s", inCell.stdout.String(), inCell.stderr.String())
	}
	wait(t, launch(t, s, python(describe))).wantStdout(t, inCell.stdout.String())
	run(t, s, cell("import os; os._exit(0)", false))
	run(t, s, nextCell(describe)).wantStdout(t, inCell.stdout.String())
	// A script with no #! line cannot be spawned, so its process is forked.
	forked := python(describe)
	testkit.Check(t, s.Write(t.Context(), []workspace.Change{{Entry: workspace.Entry{Path: "script", Mode: 0o755, Size: int64(len(forked.Argv[2]))}}},
		func(workspace.Entry) (io.ReadCloser, error) {
			return io.NopCloser(strings.NewReader(forked.Argv[2])), nil
		}))
	forked.Argv = []string{"./script"}
	wait(t, launch(t, s, forked)).wantStdout(t, inCell.stdout.String())
	// An interpreter that takes a dead one's place has no more than the first had.
	run(t, s, cell("os._exit(0)", false))
	run(t, s, nextCell(descriptors)).wantStdout(t, first)
	run(t, s, nextCell(describe)).wantStdout(t, inCell.stdout.String())
	wait(t, launch(t, s, bash("ls /proc/$$/fd; true"))).wantStdout(t, "0\n1\n2\n")
	wait(t, launch(t, s, bash("yes | head -c 1; echo ${PIPESTATUS[0]}"))).wantStdout(t, "y141\n")
	testkit.Check(t, other.Signal(syscall.SIGKILL))
	wait(t, other)
}

func processNeighbours(t *testing.T, s *box.Sandbox) {
	// A plain Pod's guests have only Unix sockets.
	const address = `
import os, socket
try:
    family, address = socket.socket().family, ("127.0.0.1", 8123)
except OSError:
    family, address = socket.AF_UNIX, "/tmp/socket"
`
	server := launch(t, s, python(address+`
server = socket.socket(family); server.bind(address); server.listen(); print("up", flush=True)
peer = server.accept()[0]; pid = int(peer.recv(10))
os.kill(pid, 0); peer.send(b"%d" % (str(pid) in os.listdir("/proc"))); server.accept()`))
	awaitLine(t, server)
	run(t, s, cell(address+fmt.Sprintf(`
peer = socket.socket(family); peer.connect(address); peer.send(b"%%d" %% os.getpid())
print(peer.recv(1), b"python3" in open("/proc/%d/cmdline", "rb").read()); os.kill(%[1]d, 15)`, server.PID), false)).wantStdout(t, "b'1' True\n")
	wait(t, server).wantEnd(t, 0, 15, box.NotStopped)
}

func processStreams(t *testing.T, s *box.Sandbox) {
	command := bash("until [ -e go ]; do sleep 0.1; done; cat")
	command.Stdin = true
	p := launch(t, s, command)
	testkit.Check(t, errors.Join(p.Stdin.Send(t.Context(), make([]byte, 3<<20)), p.Stdin.Close()))
	// Nobody reads the process yet.
	run(t, s, cell("open('go', 'w').close(); import time; time.sleep(0.3)", false))
	if r := wait(t, p); r.stdout.Len() != 3<<20 || r.StdoutTotal != 3<<20 {
		t.Fatalf("kept %d of %d", r.stdout.Len(), r.StdoutTotal)
	}

	const child = "(until [ -e again ]; do sleep 0.1; done; head -c 500000 /dev/zero && touch lived) & echo parent"
	wait(t, launch(t, s, bash(child))).wantStdout(t, "parent\n")
	wait(t, launch(t, s, bash("cat; touch again; until [ -e lived ]; do sleep 0.1; done"))).wantEnd(t, 0, 0, box.NotStopped)

	// This fills the window, and ends with the rest in its pipe. It is read only after its streams' last second.
	p = launch(t, s, python("import os; os.write(1, bytes(570_000)); open('ended', 'w')"))
	run(t, s, cell("import os\nwhile not os.path.exists('ended'): time.sleep(0.1)\ntime.sleep(1.5)", false))
	if r := wait(t, p); r.stdout.Len() != 570_000 {
		t.Fatalf("a slow reader got %d bytes", r.stdout.Len())
	}
}

func processAndInterpreter(t *testing.T, s *box.Sandbox) {
	p := launch(t, s, bash("sleep 600"))
	spin := cell("while True: pass", false)
	spin.Limits.TimeoutSeconds, spin.KeepState = 1, true
	if r := run(t, s, spin); r.Stop != box.StopTimeout || r.StateLost {
		t.Fatalf("%+v", r.Outcome)
	}
	run(t, s, cell(fmt.Sprintf("import os; print(os.getsid(%d) > 0)", p.PID), false)).wantStdout(t, "True\n")

	// The interpreter dies in a cell, and then while no request is there to see it. Its own children go with it.
	const child = "import os, subprocess; child = subprocess.Popen(['sleep', '600'], start_new_session=True).pid; print(child, flush=True)\n"
	crash := run(t, s, nextCell(child+"os._exit(3)"))
	if crash.wantEnd(t, 3, 0, box.NotStopped); !crash.StateLost || !crash.NewInterpreter {
		t.Fatalf("%+v", crash.Outcome)
	}
	pids := strings.Fields(crash.stdout.String() + run(t, s, nextCell(child+"print(os.getpid())")).stdout.String())
	wait(t, launch(t, s, bash(fmt.Sprintf("kill -9 %s; while kill -0 %[1]s; do sleep 0.05; done", pids[2]))))
	if _, err := s.Exec(t.Context(), nextCell("pass"), new(result)); !errors.Is(err, box.ErrNewInterpreter) {
		t.Fatal(err)
	}
	run(t, s, nextCell("print('child' in globals())")).wantStdout(t, "False\n")
	wait(t, launch(t, s, bash(fmt.Sprintf("while kill -0 %s || kill -0 %s; do sleep 0.05; done", pids[0], pids[1])))).wantEnd(t, 0, 0, box.NotStopped)
	testkit.Check(t, p.Signal(syscall.SIGTERM))
	wait(t, p).wantEnd(t, 0, 15, box.NotStopped)
}

func processTerminal(t *testing.T, s *box.Sandbox) {
	command := bash(`trap 'stty size; exit 4' INT; stty -echo size; test -t 0 -a -t 2 && echo ready; read -r word; echo "got-$word" >&2; while :; do sleep 0.05; done`)
	command.Terminal = &channel.Terminal{Columns: 100, Rows: 30}
	p := launch(t, s, command)
	lines := bufio.NewScanner(p.Stdout)
	expect := func(want string) {
		t.Helper()
		if !lines.Scan() || strings.TrimSpace(lines.Text()) != want {
			t.Fatalf("the terminal shows %q, not %q", lines.Text(), want)
		}
	}
	expect("30 100")
	expect("ready")
	testkit.Check(t, p.Stdin.Send(t.Context(), []byte("word\r")))
	expect("got-word")
	testkit.Check(t, errors.Join(p.Resize(120, 40), p.Signal(syscall.SIGINT)))
	expect("40 120")
	wait(t, p).wantEnd(t, 4, 0, box.NotStopped)

	// One that closes its terminal is not hung up on.
	command.Argv = bash("exec sleep 0.3 <&- >&- 2>&-").Argv
	wait(t, launch(t, s, command)).wantEnd(t, 0, 0, box.NotStopped)
}

// The program hands the terminal to a child in another group, as a shell does.
func processKeys(t *testing.T, s *box.Sandbox) {
	command := python(`
import os, signal, sys, tty
keys = [signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH]
signal.pthread_sigmask(signal.SIG_BLOCK, [*keys, signal.SIGTTOU])
print("ready"); print(signal.sigwait(keys).name)
if os.fork():
    os.wait(); sys.exit(len(signal.sigpending()))
os.setpgid(0, 0); os.tcsetpgrp(0, os.getpid()); print("child")
for _ in keys: print(signal.sigwait(keys).name)
print("line", input())
tty.setraw(0, tty.TCSANOW); print("raw"); print(os.read(0, 1))`)
	command.Terminal = &channel.Terminal{Columns: 100, Rows: 30}
	p := launch(t, s, command)
	lines := bufio.NewScanner(p.Stdout)
	for _, step := range [][2]string{
		{"", "ready"}, {"\x03", "SIGINT"}, {"", "child"}, {"\x1c", "SIGQUIT"}, {"\x1a", "SIGTSTP"}, {"resize", "SIGWINCH"},
		{"half\x03whole\r", "line whole"}, {"", "raw"}, {"\x03", `b'\x03'`},
	} {
		if step[0] == "resize" {
			testkit.Check(t, p.Resize(120, 40))
		} else {
			testkit.Check(t, p.Stdin.Send(t.Context(), []byte(step[0])))
		}
		for !strings.Contains(lines.Text(), step[1]) {
			if !lines.Scan() {
				t.Fatalf("after %q the terminal never shows %q", step[0], step[1])
			}
		}
	}
	wait(t, p).wantEnd(t, 0, 0, box.NotStopped)
}

func processBesideACell(t *testing.T, s *box.Sandbox) {
	sent, ended := make(chan struct{}), make(chan *result)
	call := cell("import os, time\nopen('log', 'w').write('half')\nwhile not os.path.exists('reply'): time.sleep(0.02)\nprint(open('reply').read())", false)
	call.Sent = func() { close(sent) }
	go func() {
		r := new(result)
		r.Outcome, _ = s.Exec(t.Context(), call, r)
		ended <- r
	}()
	<-sent
	s.SetBeside(true)
	wait(t, launch(t, s, bash("until [ -s log ]; do sleep 0.02; done; cat log"))).wantStdout(t, "half")
	saved := new(result)
	if testkit.Check(t, s.Save(t.Context(), false, saved)); saved.files["log"].String() != "half" {
		t.Fatalf("saved %q", saved.changes)
	}
	testkit.Check(t, s.Put(t.Context(), "upload", 2, strings.NewReader("up")))
	wait(t, launch(t, s, bash("mv upload reply")))
	r := <-ended
	if r.wantStdout(t, "up\n"); slices.Contains(r.changes, "log") {
		t.Errorf("the cell's changes repeat what was saved: %q", r.changes)
	}
	if err := s.Put(t.Context(), "late", 0, nil); !errors.Is(err, box.ErrCallEnded) {
		t.Errorf("a write after the cell's changes: %v", err)
	}
	s.SetBeside(false)
}

func processFiles(t *testing.T, s *box.Sandbox) {
	testkit.Check(t, s.Put(t.Context(), "mapped", 1, strings.NewReader("a")))
	command := python(`
import mmap, sys
file = open("mapped", "r+b"); mapped = mmap.mmap(file.fileno(), 0); file.close()
for line in sys.stdin:
    mapped[0] = ord(line[0]); open(line[0], "w").close(); print("written", flush=True)`)
	command.Stdin = true
	p := launch(t, s, command)
	for _, letter := range []string{"b", "c"} {
		testkit.Check(t, p.Stdin.Send(t.Context(), []byte(letter+"\n")))
		awaitLine(t, p)
		saved := new(result)
		testkit.Check(t, s.Save(t.Context(), false, saved))
		if !slices.Contains(saved.changes, letter) || saved.files["mapped"].String() != letter {
			t.Fatalf("%q, and the mapped file has %q", saved.changes, saved.files["mapped"])
		}
	}
	testkit.Check(t, s.Save(t.Context(), true, new(result)))
	wait(t, p).wantEnd(t, 0, 9, box.NotStopped)
}

func processLimits(t *testing.T, s *box.Sandbox) {
	hog := python("import time; x = [b'x' * 10**7 + b'y' for _ in range(30)]; time.sleep(600)")
	if r := wait(t, launch(t, s, hog)); r.Signal != 9 || r.Stop != box.StopMemory {
		t.Fatalf("%+v", r.Outcome)
	}
	var started []*box.Process
	for {
		p, err := s.Start(t.Context(), bash("exec sleep 600"))
		if errors.Is(err, box.ErrNoProcess) && len(started) > limits.Processes-4 {
			break
		}
		if started = append(started, p); err != nil || len(started) >= limits.Processes {
			t.Fatalf("process %d: %v", len(started), err)
		}
	}
	testkit.Check(t, started[0].Signal(syscall.SIGKILL))
	wait(t, started[0])
	if r := run(t, s, cell("pass", false)); r.ProcessesHit || r.StateLost {
		t.Fatalf("%+v", r.Outcome)
	}
}
