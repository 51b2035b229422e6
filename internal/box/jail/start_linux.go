package jail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/timerslack"
)

// Spec describes a jail.
type Spec struct {
	Role string // a name registered with reexec, whose function calls Enter
	Plan *rootfs.Plan
	Note []byte // for the role
	// Group, unless nil, belongs to the jail from now on. With Delegate the
	// stage may make groups in it. Without, the whole jail runs in it.
	Group    *cgroup.Group
	Delegate bool
	// Handover gives the stage channel.HandoverFD, for TakeSocket.
	Handover bool
}

// A Jail is a started stage. It reads the stage's stdout and writes its stdin.
type Jail struct {
	// SeparateUser says that the box has the uids 0 and channel.GuestUID, and
	// neither is the server's. Otherwise it has only 0, which is.
	SeparateUser bool

	stdin, stdout *os.File
	handover      *os.File
	stderr        lastWords
	cmd           *exec.Cmd
	ended         chan struct{}
	group         *cgroup.Group
	closing       sync.Once
	closeErr      error
}

// Start returns once the stage has left Enter. The context bounds only that.
func Start(ctx context.Context, spec Spec) (*Jail, error) {
	box := chooseIDs()
	j := &Jail{SeparateUser: box.separate, group: spec.Group, ended: make(chan struct{})}
	status, err := j.launch(spec, box)
	if err == nil {
		defer status.Close()
		if j.group != nil && !spec.Delegate {
			if err = j.group.Add(j.cmd.Process.Pid); err == nil {
				_, _ = j.stdin.Write([]byte{0}) // a stage that has failed says why below
			}
		}
	}
	if err == nil {
		err = j.awaitReady(ctx, status)
	}
	if err != nil {
		_ = j.Close()
		return nil, err
	}
	return j, nil
}

func (j *Jail) launch(spec Spec, box ids) (status *os.File, err error) {
	var handed []*os.File // the stage's, which the server must not keep
	defer func() {
		for _, file := range handed {
			_ = file.Close()
		}
		if err != nil {
			_ = status.Close()
		}
	}()
	var stdin, stdout, statusEnd *os.File
	if stdin, j.stdin, err = os.Pipe(); err == nil {
		if j.stdout, stdout, err = os.Pipe(); err == nil {
			status, statusEnd, err = os.Pipe()
		}
	}
	if handed = append(handed, stdin, stdout, statusEnd); err != nil {
		return status, err
	}
	for _, pipe := range []*os.File{stdin, stdout} {
		_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 256<<10) // only for speed
	}

	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{spec.Role}, Dir: "/",
		// The runtime would otherwise hold the host's cgroup files open.
		Env:   []string{"GODEBUG=containermaxprocs=0"},
		Stdin: stdin, Stdout: stdout, Stderr: &j.stderr,
		ExtraFiles: make([]*os.File, lastHeldFD-2),
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS |
				unix.CLONE_NEWIPC | unix.CLONE_NEWNET | unix.CLONE_NEWUTS,
			Setsid:    true,
			Pdeathsig: unix.SIGKILL,
		},
	}
	box.apply(cmd.SysProcAttr)

	o := &order{Plan: spec.Plan, Trees: map[int]int{}, Note: spec.Note, Handover: spec.Handover, Hold: spec.Group != nil && !spec.Delegate}
	if o.Namespaces, err = ownNamespaces(); err != nil {
		return status, fmt.Errorf("boxes need /proc, and a Linux with all kinds of namespace: %w", err)
	}
	for i, mount := range spec.Plan.Mounts {
		tree, err := openSource(mount, box)
		if err != nil {
			return status, err
		}
		if tree != nil {
			o.Trees[i] = 3 + len(cmd.ExtraFiles)
			cmd.ExtraFiles, handed = append(cmd.ExtraFiles, tree), append(handed, tree)
		}
	}
	var leaf *os.File
	if spec.Group != nil && spec.Delegate {
		if leaf, err = spec.Group.Delegate(box.uid, box.gid); err != nil {
			return status, fmt.Errorf("hand the box its cgroup: %w", err)
		}
		o.Cgroups = spec.Group.Folders()
	}
	if leaf != nil {
		// A cgroup namespace rooted at the leaf would bar moves to its siblings.
		handed = append(handed, leaf)
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(leaf.Fd())
	} else {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWCGROUP
	}

	orderFile, err := o.encode()
	if err != nil {
		return status, err
	}
	handed = append(handed, orderFile)
	for fd := 3; fd <= lastHeldFD; fd++ {
		cmd.ExtraFiles[fd-3] = orderFile
	}
	cmd.ExtraFiles[statusFD-3] = statusEnd
	if spec.Handover {
		var theirs *os.File
		if j.handover, theirs, err = newHandover(); err != nil {
			return status, err
		}
		cmd.ExtraFiles[channel.HandoverFD-3], handed = theirs, append(handed, theirs)
	}
	if box.separate {
		if binary, err := publicBinary(); err != nil {
			return status, fmt.Errorf("a box's user may not run this program (%w): run chmod o+rx on it", err)
		} else if binary != nil {
			cmd.Path, cmd.ExtraFiles[binaryFD-3] = fmt.Sprintf("/proc/self/fd/%d", binaryFD), binary
		}
	}
	return status, j.run(cmd)
}

func (j *Jail) run(cmd *exec.Cmd) error {
	started := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the thread that forked ends.
		// This one ends with the jail, and its keyring with it.
		runtime.LockOSThread()
		timerslack.Restore()
		err := leaveKeyring()
		if err == nil {
			err = explainRefusal(cmd.Start())
		}
		if started <- err; err == nil {
			_ = cmd.Wait()
			close(j.ended)
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	j.cmd = cmd
	return nil
}

// leaveKeyring gives this thread, and so its children, an empty session keyring.
// No namespace parts a process from the one that it inherits.
func leaveKeyring() error {
	_, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	// Where keyrings are absent or a filter refuses them, the same holds in the box.
	if err == nil || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return nil
	}
	return fmt.Errorf("a box needs a keyring of its own (%w): raise kernel.keys.maxkeys with sysctl", err)
}

func (j *Jail) awaitReady(ctx context.Context, status *os.File) error {
	defer context.AfterFunc(ctx, func() { _ = status.SetReadDeadline(time.Now()) })()
	said, err := io.ReadAll(status)
	switch {
	case err != nil:
		return errors.Join(ctx.Err(), err)
	case string(said) == statusReady:
		return nil
	case len(said) == 0:
		return j.Explain(errors.New("the box ended while it was being set up"))
	default:
		return errors.New(string(said))
	}
}

func (j *Jail) Read(p []byte) (int, error)  { return j.stdout.Read(p) }
func (j *Jail) Write(p []byte) (int, error) { return j.stdin.Write(p) }

// Close kills the jail, and returns once nothing of it is left.
func (j *Jail) Close() error {
	j.closing.Do(func() {
		if j.cmd != nil {
			// PID 1 is reaped only when its namespace is empty.
			_ = j.cmd.Process.Kill()
			<-j.ended
		}
		_, _, _ = j.stdin.Close(), j.stdout.Close(), j.handover.Close()
		if j.group != nil {
			j.closeErr = j.group.Remove()
		}
	})
	return j.closeErr
}

// Protections lists what the stage found to hold in Enter.
func (j *Jail) Protections() []string {
	if j.SeparateUser {
		return []string{ProtectionNamespaces, ProtectionRoot, ProtectionUser}
	}
	return []string{ProtectionNamespaces, ProtectionRoot}
}

// ExitCode gives the stage a moment to end. It is -1 if that was killed, or lives on.
func (j *Jail) ExitCode() int {
	select {
	case <-j.ended:
		return j.cmd.ProcessState.ExitCode()
	case <-time.After(time.Second):
		return -1
	}
}

// Explain adds to the error of a jail that died what it last wrote to stderr.
func (j *Jail) Explain(err error) error {
	j.ExitCode()
	if words := j.stderr.String(); words != "" {
		return fmt.Errorf("%w: %s", err, words)
	}
	return err
}

// lastWords keeps the end of what is written to it.
type lastWords struct {
	mu   sync.Mutex
	text []byte
}

func (w *lastWords) Write(p []byte) (int, error) {
	const keep = 2048
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, p...)
	w.text = w.text[max(0, len(w.text)-keep):]
	return len(p), nil
}

// String returns one printable line.
func (w *lastWords) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(strings.FieldsFunc(string(w.text), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}
