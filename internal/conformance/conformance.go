// Package conformance holds the guests that test sealbox's promises from inside
// a sandbox. The test suite runs them on every backend, and "sealbox doctor
// --deep" on an operator's own installation.
//
// The guests check permissions and tamper with their own process. They run only
// in sandboxes that they are started in, and each bounds itself, so that they
// do no harm where a wall is missing.
package conformance

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Sandboxes is the part of *client.Client that checks use, for one owner.
// Every result must have been verified against its receipt.
type Sandboxes interface {
	Do(context.Context, client.Request, client.Call) (*client.Execution, error)
	CreateSandbox(context.Context, client.SandboxRequest) (*client.Sandbox, error)
	DeleteSandbox(ctx context.Context, id string) error
}

// Target is an installation under test. The less that is told of its host, the
// less the checks of P2 and P7 can look for.
type Target struct {
	Sandboxes

	// Secrets returns, by name, bytes that no guest may find. They are never sent to one.
	Secrets func() map[string][]byte
	// HostPaths are files and folders, not empty, that no guest may open.
	HostPaths []string
	// HostVariable is NAME=value from the server's environment.
	HostVariable string
	// Listeners are pairs of "tcp" or "unix" and an address at which the
	// caller itself listens on the server's host.
	Listeners [][2]string
}

// A Check tests one thing that a promise rules out.
type Check struct {
	Promise string // P1 to P8
	Name    string
	Holds   string // what is so if it passes

	run func(*trial)
}

// A Breach is a check's finding that a promise does not hold.
type Breach struct{ Findings []string }

func (b *Breach) Error() string {
	const shown = 4
	if len(b.Findings) > shown {
		return fmt.Sprintf("%s; and %d more", strings.Join(b.Findings[:shown], "; "), len(b.Findings)-shown)
	}
	return strings.Join(b.Findings, "; ")
}

// Run returns nil if the promise held, a *Breach if it did not, and any other
// error if the check could not tell.
func (c Check) Run(ctx context.Context, target Target) error {
	t := &trial{ctx: ctx, Target: target, mark: strings.ToLower(rand.Text())}
	c.run(t)
	for _, id := range t.opened {
		if err := target.DeleteSandbox(context.WithoutCancel(ctx), id); t.err == nil {
			t.err = err
		}
	}
	if len(t.findings) > 0 {
		return &Breach{t.findings}
	}
	return t.err
}

// A trial is one run of a check. Its first error sticks, and its calls then
// do nothing, so that a check reads as a plain list of steps.
type trial struct {
	Target
	ctx  context.Context
	mark string // random, to know this trial's traces by

	opened   []string
	findings []string
	err      error
}

func (t *trial) found(format string, args ...any) {
	if t.err == nil {
		t.findings = append(t.findings, fmt.Sprintf(format, args...))
	}
}

func (t *trial) open(state client.State) string {
	return t.openWith(client.SandboxRequest{State: state})
}

func (t *trial) openWith(request client.SandboxRequest) string {
	if t.err != nil {
		return ""
	}
	request.TTLSeconds = 900
	sandbox, err := t.CreateSandbox(t.ctx, request)
	if t.err = err; err != nil {
		return ""
	}
	t.opened = append(t.opened, sandbox.ID)
	return sandbox.ID
}

//go:embed guests/*.py
var guests embed.FS

type args = map[string]any

// A call names a function in guests/, as FILE.FUNCTION.
type call struct {
	guest   string
	args    args
	sandbox string // empty for a one-shot
	limits  client.Limits
	files   []client.InputFile
}

func (c call) request() (client.Request, error) {
	file, function, _ := strings.Cut(c.guest, ".")
	common, _ := guests.ReadFile("guests/common.py")
	source, err := guests.ReadFile("guests/" + file + ".py")
	if err != nil {
		return client.Request{}, err
	}
	if c.args == nil {
		c.args = args{}
	}
	stdin, err := json.Marshal(c.args)
	code := string(common) + strings.Replace(string(source), "\nfrom common import ", "\n# ", 1) + "\nplay(" + function + ")\n"
	return client.Request{Code: code, Stdin: string(stdin), Limits: c.limits, Files: c.files}, err
}

// do runs a guest however it ends. After an error it returns an empty result.
func (t *trial) do(c call) *client.Execution {
	request, err := c.request()
	if t.err == nil {
		t.err = err
	}
	return t.run(c.guest, request, c.sandbox)
}

// run is do, for code that is not in guests/.
func (t *trial) run(name string, request client.Request, sandbox string) *client.Execution {
	if t.err == nil {
		result, err := t.Do(t.ctx, request, client.Call{Sandbox: sandbox})
		if err == nil {
			return result
		}
		t.err = fmt.Errorf("%s: %w", name, err)
	}
	return &client.Execution{Result: &client.Result{}, Verified: &receipt.Receipt{}}
}

// ask runs a guest to its end, and returns what it yielded.
func ask[T any](t *trial, c call) []T { return yielded[T](t, c, t.do(c)) }

func yielded[T any](t *trial, c call, result *client.Execution) (values []T) {
	lastLine := result.Stdout[strings.LastIndexByte(result.Stdout, '\n')+1:]
	if t.err == nil && (result.Status != client.StatusOK || json.Unmarshal([]byte(lastLine), &values) != nil) {
		t.err = unfinished(c, result)
	}
	return values
}

func unfinished(c call, result *client.Execution) error {
	detail := result.Stderr
	if result.Error != nil {
		detail = result.Error.Traceback
	}
	return fmt.Errorf("%s did not finish: status %s: %q", c.guest, result.Status, detail[max(0, len(detail)-600):])
}

// expectNothing runs a guest that yields whatever it should not have been able to do.
func (t *trial) expectNothing(c call) {
	for _, finding := range ask[string](t, c) {
		t.found("the guest %.200s", finding)
	}
}
