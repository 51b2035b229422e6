package e2b

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// maxListed bounds what List repeats of a command, as it rides in the call's arguments.
const maxListed = 16 << 10

type process struct {
	PID    uint32        `json:"pid,omitempty"`
	Tag    string        `json:"tag,omitempty"`
	Config processConfig `json:"config"`
}

type processConfig struct {
	Cmd    string            `json:"cmd"`
	Args   []string          `json:"args,omitempty"`
	Envs   map[string]string `json:"envs,omitempty"`
	Folder string            `json:"cwd,omitempty"`
}

// script returns the command as bash. From E2B's clients that is the user's own text.
func (c *processConfig) script() string {
	if n := len(c.Args); path.Base(c.Cmd) == "bash" && n > 0 &&
		(slices.Equal(c.Args[:n-1], []string{"-l", "-c"}) || slices.Equal(c.Args[:n-1], []string{"-c"})) {
		return c.Args[n-1]
	}
	words := []string{"exec"}
	for _, word := range append([]string{c.Cmd}, c.Args...) {
		words = append(words, quoted(word))
	}
	return strings.Join(words, " ")
}

func quoted(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

type startRequest struct {
	Process processConfig
	PTY     any
	Tag     string
	Stdin   bool
}

func (r *request) start() error {
	var in startRequest
	if err := r.readFrame(&in); err != nil {
		return err
	}
	switch {
	case in.PTY != nil:
		return door.Invalidf("a terminal (pty) is not supported: use commands.run")
	case in.Process.Cmd == "":
		return door.Invalidf("process.cmd is required")
	}
	asked := client.Request{Code: in.Process.script(), Language: client.Bash, Env: r.variables(in.Process.Envs)}
	seconds := r.timeout()
	if ms, _ := strconv.ParseFloat(r.Header.Get("Connect-Timeout-Ms"), 64); ms > 0 {
		seconds = min(seconds, ms/1000)
	}
	if r.state != client.StateMemory {
		return r.runToEnd(&in, asked, seconds)
	}
	listed := process{Tag: in.Tag, Config: in.Process}
	if len(text(listed)) > maxListed {
		listed.Config = processConfig{Cmd: in.Process.Cmd}
	}
	watcher := store.NewID()
	return r.follow(watcher, seconds, r.errand(asked, "start", watcher, text(object{
		"cwd": absolute(in.Process.Folder), "stdin": in.Stdin, "listing": listed, "seconds": seconds,
		"output_bytes": cmp.Or(r.sandbox.Limits.OutputBytes, r.service.Engine.Settings().Defaults.OutputBytes),
	})))
}

// text returns the JSON of a value that is sure to have one.
func text(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

type commandRequest struct {
	Process struct {
		PID uint32 `json:"pid,omitempty"`
		Tag string `json:"tag,omitempty"`
	}
	Input struct {
		Stdin door.Bytes
		PTY   any
	}
	Signal string
}

// selector says which command is meant, in a form that never matches them all.
func (c *commandRequest) selector() string {
	if c.Process.Tag == "" {
		return text(object{"pid": c.Process.PID})
	}
	return text(c.Process)
}

func (r *request) watch() error {
	var in commandRequest
	if err := r.readFrame(&in); err != nil {
		return err
	}
	watcher := store.NewID()
	return r.follow(watcher, r.timeout(), r.errand(client.Request{Language: client.Bash}, "watch", watcher, in.selector()))
}

func (r *request) command(stdin []byte, verb string, args ...string) (answer, error) {
	said, _, err := r.ask(r.Context(), r.errand(client.Request{Language: client.Bash, StdinBase64: stdin}, verb, args...))
	return said, err
}

func (r *request) listCommands(struct{}) (any, error) {
	said, err := r.command(nil, "listing")
	return object{"processes": append([]process{}, said.Processes...)}, err
}

func (r *request) sendInput(in commandRequest) (any, error) {
	if in.Input.PTY != nil {
		return nil, door.Invalidf("a terminal (pty) is not supported")
	}
	_, err := r.command(in.Input.Stdin, "send_input", in.selector())
	return object{}, err
}

func (r *request) closeStdin(in commandRequest) (any, error) {
	_, err := r.command(nil, "close_input", in.selector())
	return object{}, err
}

func (r *request) sendSignal(in commandRequest) (any, error) {
	if in.Signal != "SIGNAL_SIGKILL" && in.Signal != "SIGNAL_SIGTERM" {
		return nil, door.Invalidf("the signal %.40q is not supported: use SIGNAL_SIGKILL or SIGNAL_SIGTERM", in.Signal)
	}
	_, err := r.command(nil, "send_signal", in.selector(), strings.TrimPrefix(in.Signal, "SIGNAL_"))
	return object{}, err
}
