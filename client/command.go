package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/receipt"
)

// longestPoll is within the minute for which proxies commonly let a reply be silent.
const longestPoll = 30 * time.Second

// A Command is a handle on a process in a sandbox.
type Command struct {
	ID string
	// SandboxEnv is as in a Call.
	SandboxEnv map[string]string

	client  *Client
	sandbox string
	demands receipt.Demands
}

// A ProcessState is what the server says of a process. If it has ended, the ending is verified.
type ProcessState struct {
	Process
	Verified *receipt.Receipt // nil while it runs
	JSON     []byte           // as it came, to save for `sealbox verify`
}

// Start starts a process, which runs on whatever becomes of ctx or this client.
func (c *Client) Start(ctx context.Context, sandbox string, req ProcessRequest) (*Command, error) {
	cmd, _, err := c.start(ctx, sandbox, req, 0)
	return cmd, err
}

func (c *Client) start(ctx context.Context, sandbox string, req ProcessRequest, wait time.Duration) (*Command, []byte, error) {
	for _, word := range slices.Concat(req.Argv, []string{req.Command, req.Cwd}) {
		if !utf8.ValidString(word) { // JSON would change it
			return nil, nil, fmt.Errorf("%.80q is not UTF-8", word)
		}
	}
	req.Nonce = cmp.Or(req.Nonce, rand.Text())
	reply, err := exchange[json.RawMessage](ctx, c, http.MethodPost, sandboxPath(sandbox)+"/processes"+waitQuery(wait), req)
	var started Process
	if err == nil {
		err = json.Unmarshal(*reply, &started)
	}
	if err != nil {
		return nil, nil, err
	}
	cmd := c.Attach(sandbox, started.ID)
	d := &cmd.demands
	d.Nonce, d.Cwd, d.Verb, d.Limits.TimeoutSeconds = &req.Nonce, &req.Cwd, new(""), req.TimeoutSeconds
	d.Code, d.Arguments = receipt.Digest([]byte(req.Command)), new(receipt.ArgumentsDigest("", req.Argv))
	if d.Variables = receipt.VariablesDigest(req.Env); req.Terminal != nil {
		d.Verb = new("terminal")
	}
	return cmd, *reply, nil
}

// Attach returns a handle on a process that exists. Its receipt is held to that id, and to no command.
func (c *Client) Attach(sandbox, id string) *Command {
	return &Command{ID: id, client: c, sandbox: sandbox, demands: receipt.Demands{Sandbox: &sandbox, Subject: c.subject()}}
}

// Processes lists those that run in a sandbox or have ended lately, oldest first. The list is not signed.
func (c *Client) Processes(ctx context.Context, sandbox string) ([]Process, error) {
	list, err := exchange[ProcessList](ctx, c, http.MethodGet, sandboxPath(sandbox)+"/processes", nil)
	if err != nil {
		return nil, err
	}
	return list.Processes, nil
}

func (p *Command) path() string {
	return sandboxPath(p.sandbox) + "/processes/" + url.PathEscape(p.ID)
}

func waitQuery(wait time.Duration) string { return fmt.Sprintf("?wait=%.3f", wait.Seconds()) }

// State describes the process once it has ended, or wait has passed.
func (p *Command) State(ctx context.Context, wait time.Duration) (*ProcessState, error) {
	reply, err := exchange[json.RawMessage](ctx, p.client, http.MethodGet, p.path()+waitQuery(wait), nil)
	if err != nil {
		return nil, err
	}
	return p.open(*reply)
}

func (p *Command) open(reply []byte) (*ProcessState, error) {
	state := &ProcessState{JSON: reply}
	err := json.Unmarshal(reply, &state.Process)
	if err != nil {
		return nil, fmt.Errorf("reading the server's answer: %w", err)
	}
	if state.Status == StatusRunning {
		return state, nil
	}
	if state.Verified, err = receipt.OpenProcess(reply, p.client.options.Keys); err != nil {
		return nil, unverified(err)
	}
	if state.ID != p.ID {
		return nil, unverified(errors.New("the receipt is of another process"))
	}
	demands := p.demands
	demands.SandboxVariables = sandboxVariables(p.SandboxEnv)
	if err := state.Verified.Check(demands); err != nil {
		return nil, unverified(err)
	}
	return state, nil
}

// Wait returns how the process ended. If ctx ends first, the process runs on.
func (p *Command) Wait(ctx context.Context) (*ProcessState, error) {
	for {
		if state, err := p.State(ctx, longestPoll); err != nil || state.Verified != nil {
			return state, err
		}
	}
}

// Send writes to the process's stdin, and waits while that is full. With last, it then closes it.
func (p *Command) Send(ctx context.Context, data []byte, last bool) error {
	return p.client.deliver(ctx, http.MethodPost, p.path()+"/input?close="+strconv.FormatBool(last), nil, bytes.NewReader(data))
}

// Signal sends the process's group a signal, such as "TERM".
func (p *Command) Signal(ctx context.Context, signal string) error {
	return p.tell(ctx, "/signal", SignalRequest{signal})
}

// Kill ends the process, with all that it started.
func (p *Command) Kill(ctx context.Context) error { return p.Signal(ctx, "KILL") }

// Resize sets the size of the process's terminal.
func (p *Command) Resize(ctx context.Context, size Terminal) error {
	return p.tell(ctx, "/resize", size)
}

func (p *Command) tell(ctx context.Context, route string, order any) error {
	body, err := json.Marshal(order)
	if err != nil {
		return err
	}
	return p.client.deliver(ctx, http.MethodPost, p.path()+route, jsonHeader(), bytes.NewReader(body))
}

// FirstHeld is the offset of the oldest output that the server still has.
const FirstHeld = -1

// A LogQuery selects output of a process.
type LogQuery struct {
	Stream string // EventStdout unless it is EventStderr
	Offset int64
	Follow bool // waits for more, until the process ends
}

// Logs copies output to w, and returns the offset from which to read on. Output
// that the server no longer holds is a *Problem. What w is given is not verified.
func (p *Command) Logs(ctx context.Context, q LogQuery, w io.Writer) (next int64, err error) {
	for again := true; again; {
		again, err = p.copyLog(ctx, &q, w)
	}
	return q.Offset, err
}

// copyLog lets a connection that got somewhere break. The next one reads on, or is told what was dropped.
func (p *Command) copyLog(ctx context.Context, q *LogQuery, w io.Writer) (again bool, _ error) {
	query := url.Values{"stream": {cmp.Or(q.Stream, EventStdout)}, "follow": {strconv.FormatBool(q.Follow)}}
	if q.Offset != FirstHeld {
		query.Set("offset", strconv.FormatInt(q.Offset, 10))
	}
	resp, err := p.client.send(ctx, http.MethodGet, withQuery(p.path()+"/output", query), nil, nil)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	if q.Offset, err = strconv.ParseInt(resp.Header.Get(HeaderOffset), 10, 64); err != nil {
		return false, fmt.Errorf("reading the output's offset: %w", err)
	}
	began, first := time.Now(), q.Offset
	for buf := make([]byte, 32<<10); err == nil; {
		var n int
		if n, err = resp.Body.Read(buf); n == 0 {
			continue
		}
		if _, err := w.Write(buf[:n]); err != nil {
			return false, err
		}
		q.Offset += int64(n)
	}
	if errors.Is(err, io.EOF) {
		return false, nil
	}
	return q.Offset > first || time.Since(began) > time.Second, fmt.Errorf("the process's output was cut short: %w", err)
}
