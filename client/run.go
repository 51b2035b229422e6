package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/receipt"
)

// An Execution is a verified result.
type Execution struct {
	*Result
	Verified *receipt.Receipt // what Result.Receipt says
	JSON     []byte           // the result as it came, to save for `sealbox verify`
}

// Call says where and how a request is run. All of it is optional.
type Call struct {
	Sandbox string // its id; empty for a one-shot
	// IdempotencyKey makes the call outlive a disconnect, and a repeat get the
	// first answer. It stands in for the nonce, so make it random.
	IdempotencyKey string
	// SandboxEnv, unless nil, is the Env that the sandbox was made with. The
	// receipt must then name just those variables.
	SandboxEnv map[string]string

	// Tools are offered to the code, in the place of the Request's. Do holds their calls and answers against the receipt.
	Tools Functions

	// With any of these the call is streamed. What they are given is not yet
	// signed: Do fails if the output turns out to differ from the result's.
	Started        func(id string)
	Stdout, Stderr io.Writer
	Display        func(Bundle)
}

// Run runs a request in a fresh one-shot sandbox.
func (c *Client) Run(ctx context.Context, req Request) (*Execution, error) {
	return c.Do(ctx, req, Call{})
}

// RunIn runs a request in a kept sandbox.
func (c *Client) RunIn(ctx context.Context, sandbox string, req Request) (*Execution, error) {
	if sandbox == "" {
		return nil, errors.New("the sandbox's id is empty")
	}
	return c.Do(ctx, req, Call{Sandbox: sandbox})
}

// Do runs a request, and verifies the answer. Ending ctx cancels the call.
func (c *Client) Do(ctx context.Context, req Request, call Call) (*Execution, error) {
	if len(req.Tools) > 0 && len(call.Tools) == 0 {
		return nil, errors.New("the request has tools that nothing would answer: set the Call's Tools")
	}
	req = prepare(req, call.IdempotencyKey)
	req.Tools = call.Tools.Tools()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	body, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	route, header := "/executions", jsonHeader()
	if call.Sandbox != "" {
		route = sandboxPath(call.Sandbox) + route
	}
	if call.IdempotencyKey != "" {
		header.Set(HeaderIdempotencyKey, call.IdempotencyKey)
	}
	if call.Started != nil || call.Stdout != nil || call.Stderr != nil || call.Display != nil || len(call.Tools) > 0 {
		header.Set("Accept", eventStream)
	}
	resp, err := c.send(ctx, http.MethodPost, route, header, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()

	events := newStream(call, &toolRunner{client: c, functions: call.Tools, ctx: ctx, abort: abort})
	data, err := events.result(resp)
	if err != nil {
		return nil, err
	}
	res, signed, err := receipt.OpenResult(data, c.options.Keys)
	if err == nil {
		demands := c.demands(&req, call)
		demands.Fresh = demands.Fresh && signed.Observed.ToolCalls == nil
		err = cmp.Or(signed.Check(demands), events.tools.check(signed))
	}
	if err != nil {
		return nil, unverified(err)
	}
	if err := events.finish(res); err != nil {
		return nil, err
	}
	return &Execution{res, signed, data}, nil
}

// prepare adds a nonce, and moves what JSON cannot carry as text to its twin.
func prepare(req Request, idempotencyKey string) Request {
	if req.Nonce == "" && idempotencyKey != "" {
		req.Nonce = receipt.Digest([]byte(idempotencyKey)) // a repeat must be the same request
	} else if req.Nonce == "" {
		req.Nonce = rand.Text()
	}
	keepRaw(&req.Code, &req.CodeBase64)
	keepRaw(&req.Stdin, &req.StdinBase64)
	req.Files = slices.Clone(req.Files)
	for i := range req.Files {
		keepRaw(&req.Files[i].Content, &req.Files[i].ContentBase64)
	}
	return req
}

func keepRaw(text *string, twin *[]byte) {
	if len(*twin) == 0 && !utf8.ValidString(*text) {
		*text, *twin = "", []byte(*text)
	}
}

func (c *Client) demands(req *Request, call Call) receipt.Demands {
	d := receipt.Demands{
		Code:        receipt.Digest(req.CodeBytes()),
		Stdin:       receipt.Digest(req.StdinBytes()),
		Variables:   receipt.VariablesDigest(req.Env),
		Arguments:   new(receipt.ArgumentsDigest(req.Filename, req.Args)),
		Cwd:         &req.Cwd,
		Verb:        new(""),
		Tools:       new(receipt.ToolsDigest(req.Tools)),
		OnlyFiles:   true,
		Language:    req.Language,
		Environment: req.Environment,
		Limits:      req.Limits,
		Nonce:       &req.Nonce,
		Subject:     c.subject(),
		Sandbox:     &call.Sandbox,
		Fresh:       call.Sandbox == "" && len(req.Network.Allow) == 0,
	}
	if call.Sandbox == "" {
		d.Network = &req.Network
	}
	if d.SandboxVariables = sandboxVariables(call.SandboxEnv); d.SandboxVariables == nil && call.Sandbox == "" {
		d.SandboxVariables = new("")
	}
	if d.Language == "" {
		d.Language = Python
	}
	for _, f := range req.Files {
		d.Files = append(d.Files, receipt.File{Path: path.Clean(f.Path), SHA256: receipt.Digest(f.Bytes())})
	}
	return d
}

// sandboxVariables demands nothing for a nil env.
func sandboxVariables(env map[string]string) *string {
	switch {
	case env == nil:
		return nil
	case len(env) == 0:
		return new("")
	}
	return new(receipt.VariablesDigest(env))
}

// subject is nil if the client names none, as the token may pin one.
func (c *Client) subject() *string {
	if c.options.Subject == "" {
		return nil
	}
	return &c.options.Subject
}

// Cancel ends a running execution, whose caller then gets StatusCancelled.
func (c *Client) Cancel(ctx context.Context, execution string) error {
	return c.do(ctx, http.MethodPost, "/executions/"+url.PathEscape(execution)+"/cancel")
}

// ExecutionReceipt fetches and verifies the receipt of a past execution.
func (c *Client) ExecutionReceipt(ctx context.Context, execution string) (*receipt.Receipt, error) {
	r, err := c.fetchReceipt(ctx, "/executions/"+url.PathEscape(execution)+"/receipt")
	if err == nil && r.Execution != execution {
		return nil, unverified(errors.New("the receipt is of another execution"))
	}
	return r, err
}

// Receipt fetches and verifies a past receipt by its id.
func (c *Client) Receipt(ctx context.Context, id string) (*receipt.Receipt, error) {
	r, err := c.fetchReceipt(ctx, "/receipts/"+url.PathEscape(id))
	if err == nil && r.ID != id {
		return nil, unverified(errors.New("the receipt has another id"))
	}
	return r, err
}

// History returns the verified chain that ends in last, oldest first:
// everything that could have shaped a result. A fork's begins with its parent's.
func (c *Client) History(ctx context.Context, last *receipt.Receipt) ([]*receipt.Receipt, error) {
	chain := []*receipt.Receipt{last}
	before := func(r *receipt.Receipt) string { return cmp.Or(r.Observed.Previous, r.Observed.Parent) }
	for r := last; before(r) != ""; chain = append(chain, r) {
		var err error
		if r, err = c.Receipt(ctx, before(r)); err != nil {
			return nil, err
		}
	}
	slices.Reverse(chain)
	if err := receipt.CheckChain(chain); err != nil {
		return nil, unverified(err)
	}
	return chain, nil
}

func (c *Client) fetchReceipt(ctx context.Context, route string) (*receipt.Receipt, error) {
	data, err := exchange[json.RawMessage](ctx, c, http.MethodGet, route, nil)
	if err != nil {
		return nil, err
	}
	return c.openReceipt(*data)
}

func (c *Client) openReceipt(data []byte) (*receipt.Receipt, error) {
	envelope, err := receipt.ParseEnvelope(data)
	if err != nil {
		return nil, unverified(err)
	}
	r, err := receipt.Open(envelope, c.options.Keys)
	if err != nil {
		return nil, unverified(err)
	}
	return r, nil
}
