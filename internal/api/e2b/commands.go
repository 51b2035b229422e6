package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strconv"
	"syscall"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

type process struct {
	PID    int           `json:"pid,omitempty"`
	Tag    string        `json:"tag,omitempty"`
	Config processConfig `json:"config"`
}

type processConfig struct {
	Cmd    string            `json:"cmd"`
	Args   []string          `json:"args,omitempty"`
	Envs   map[string]string `json:"envs,omitempty"`
	Folder string            `json:"cwd,omitempty"`
}

// request returns the command as sealbox's. From E2B's clients it is the user's own line for bash.
func (c *processConfig) request() client.ProcessRequest {
	if n := len(c.Args); path.Base(c.Cmd) == "bash" && n > 0 && c.Args[n-1] != "" &&
		(slices.Equal(c.Args[:n-1], []string{"-l", "-c"}) || slices.Equal(c.Args[:n-1], []string{"-c"})) {
		return client.ProcessRequest{Command: c.Args[n-1]}
	}
	return client.ProcessRequest{Argv: append([]string{c.Cmd}, c.Args...)}
}

type terminal struct{ Size client.Terminal }

type startRequest struct {
	Process processConfig
	PTY     *terminal
	Tag     string
	Stdin   bool
}

func (r *request) start() error {
	var in startRequest
	if err := r.readFrame(&in); err != nil {
		return err
	}
	switch {
	case in.PTY != nil && r.state != client.StateMemory:
		return needsMemory("a terminal")
	case in.Process.Cmd == "":
		return door.Invalidf("process.cmd is required")
	}
	asked := in.Process.request()
	call := r.newCall(client.Request{Code: cmp.Or(asked.Command, "exec "+engine.ShellLine(asked.Argv)), Language: client.Bash, Env: in.Process.Envs, Cwd: absolute(in.Process.Folder)})
	// On E2B the home is where the files are.
	env := call.Request.Env
	env["HOME"], env["PWD"] = cmp.Or(env["HOME"], home), call.Request.Cwd
	if ms, _ := strconv.ParseFloat(r.Header.Get("Connect-Timeout-Ms"), 64); ms > 0 {
		call.Request.Limits.TimeoutSeconds = min(call.Request.Limits.TimeoutSeconds, ms/1000)
	}
	if r.state != client.StateMemory {
		return r.runToEnd(call, in.Stdin)
	}
	listed := process{Tag: in.Tag, Config: in.Process}
	if encoded, _ := json.Marshal(listed); len(encoded) > maxListed {
		listed.Config = processConfig{Cmd: in.Process.Cmd}
	}
	asked.Env, asked.Cwd, asked.TimeoutSeconds, asked.CloseStdin = env, call.Request.Cwd, call.Request.Limits.TimeoutSeconds, !in.Stdin
	asked.Followed = true
	if in.PTY != nil {
		asked.Terminal, asked.CloseStdin = &in.PTY.Size, false
	}
	running, err := r.service.Engine.Start(r.Context(), r.caller.Principal, r.sandbox.ID, asked, listed)
	if err != nil {
		return err
	}
	return r.follow(running, 0)
}

// maxListed bounds what the server holds of a command to repeat in a list.
const maxListed = 16 << 10

type commandRequest struct {
	Process struct {
		PID int
		Tag string
	}
	Input  struct{ Stdin, PTY door.Bytes }
	PTY    *terminal
	Signal string
}

func listing(running *sandbox.Process) process {
	listed, _ := running.Note().(process)
	listed.PID = running.PID
	return listed
}

func (r *request) runningCommands() ([]*sandbox.Process, error) {
	if r.state != client.StateMemory {
		return nil, needsMemory("listing or reaching a command")
	}
	all, err := r.service.Engine.Processes(r.Context(), r.caller.Principal, r.sandbox.ID)
	return slices.DeleteFunc(all, func(p *sandbox.Process) bool { return !p.Running() }), err
}

// find returns the command that a request means, by its tag or else by its pid.
func (r *request) find(in commandRequest) (*sandbox.Process, error) {
	all, err := r.runningCommands()
	for _, running := range all {
		if want := in.Process; want.Tag != "" && want.Tag == listing(running).Tag || want.Tag == "" && want.PID == running.PID {
			return running, nil
		}
	}
	return nil, cmp.Or[error](err, &refusal{"not_found", "no such command is running"})
}

func (r *request) attach() error {
	var in commandRequest
	if err := r.readFrame(&in); err != nil {
		return err
	}
	running, err := r.find(in)
	if err != nil {
		return err
	}
	return r.follow(running, sandbox.FromNow)
}

func (r *request) listCommands(struct{}) (any, error) {
	all, err := r.runningCommands()
	listed := make([]process, len(all))
	for i, running := range all {
		listed[i] = listing(running)
	}
	return object{"processes": listed}, err
}

func (r *request) tell(in commandRequest, order sandbox.Order) (any, error) {
	running, err := r.find(in)
	if err == nil {
		err = r.service.Engine.Tell(r.Context(), r.caller.Principal, r.sandbox.ID, running, order)
	}
	if errors.Is(err, sandbox.ErrNoStdin) {
		err = &refusal{"failed_precondition", err.Error()}
	}
	return object{}, err
}

func (r *request) sendInput(in commandRequest) (any, error) {
	return r.tell(in, sandbox.Order{Stdin: append(in.Input.Stdin, in.Input.PTY...)})
}

func (r *request) resize(in commandRequest) (any, error) {
	running, err := r.find(in)
	if err == nil && in.PTY != nil {
		err = r.service.Engine.Resize(running, in.PTY.Size)
	}
	return object{}, err
}

func (r *request) closeStdin(in commandRequest) (any, error) {
	return r.tell(in, sandbox.Order{Close: true})
}

func (r *request) sendSignal(in commandRequest) (any, error) {
	signal, known := map[string]syscall.Signal{"SIGNAL_SIGKILL": syscall.SIGKILL, "SIGNAL_SIGTERM": syscall.SIGTERM}[in.Signal]
	if !known {
		return nil, door.Invalidf("the signal %.40q is not supported: use SIGNAL_SIGKILL or SIGNAL_SIGTERM", in.Signal)
	}
	return r.tell(in, sandbox.Order{Signal: signal})
}
