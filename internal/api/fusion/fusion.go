// Package fusion is the door for SandboxFusion's /run_code and /run_jupyter, as RL trainers
// call them. Every request has a new sandbox. docs/sandboxfusion.md lists what is supported.
package fusion

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

const defaultTimeout = 10 // seconds

// Routes returns the door's routes. Its clients send no credential, so a token may ride in the URL.
func Routes(s *api.Service) (routes []api.Route) {
	for _, prefix := range []string{"", "/fusion/{token}"} {
		routes = append(routes,
			api.Route{Method: http.MethodPost, Pattern: prefix + "/run_code", Handler: handler{s}.runCode},
			api.Route{Method: http.MethodPost, Pattern: prefix + "/run_jupyter", Handler: handler{s}.runJupyter},
			api.Route{Method: http.MethodGet, Pattern: prefix + "/v1/ping", Handler: ping})
	}
	return routes
}

func ping(w http.ResponseWriter, _ *http.Request) { api.WriteJSON(w, http.StatusOK, "pong") }

// languages has those that SandboxFusion calls by another name.
var languages = map[string]string{"nodejs": client.JavaScript, "pytest": client.Python}

type request struct {
	files
	Code       *string  `json:"code"`
	Language   string   `json:"language"`
	Stdin      string   `json:"stdin"`
	RunTimeout *float64 `json:"run_timeout"`
	MemoryMB   int64    `json:"memory_limit_MB"`
	Nonce      string   `json:"nonce"` // sealbox's own
}

type reply struct {
	Status        string            `json:"status"`
	Message       string            `json:"message"`
	CompileResult *runResult        `json:"compile_result"`
	RunResult     *runResult        `json:"run_result"`
	ExecutorPod   *string           `json:"executor_pod_name"`
	Files         map[string][]byte `json:"files"`
}

type runResult struct {
	Status        string  `json:"status"`
	ExecutionTime float64 `json:"execution_time"`
	ReturnCode    *int    `json:"return_code"`
	Stdout        string  `json:"stdout"`
	Stderr        string  `json:"stderr"`
}

type handler struct{ *api.Service }

// caller answers the request itself if it has no good token.
func (h handler) caller(w http.ResponseWriter, r *http.Request) (_ api.Caller, ok bool) {
	_, password, _ := r.BasicAuth()
	caller, err := h.Auth.Token(r, cmp.Or(r.PathValue("token"), api.BearerToken(r), password, r.URL.Query().Get("token")))
	if err != nil {
		refuse(w, r, err, http.StatusUnauthorized)
	}
	return caller, err == nil
}

func (h handler) runCode(w http.ResponseWriter, r *http.Request) {
	caller, ok := h.caller(w, r)
	if !ok {
		return
	}
	var req request
	err := door.Read(r, h.MaxBody(), &req)
	if err == nil && req.Code == nil {
		err = door.Invalidf("code is required")
	}
	if err != nil {
		refuse(w, r, err, http.StatusUnprocessableEntity)
		return
	}
	res, err := h.run(r, caller, &req)
	if err != nil {
		refuse(w, r, err, http.StatusOK)
		return
	}
	api.WriteJSON(w, http.StatusOK, struct {
		reply
		door.Proof
	}{render(&req, res), door.ProofOf(res)})
}

func (h handler) run(r *http.Request, caller api.Caller, req *request) (*client.Result, error) {
	limits := client.Limits{TimeoutSeconds: min(defaultTimeout, h.Engine.Settings().Max.TimeoutSeconds), MemoryMiB: max(req.MemoryMB, 0)}
	if req.RunTimeout != nil {
		if limits.TimeoutSeconds = *req.RunTimeout; limits.TimeoutSeconds <= 0 {
			return nil, door.Invalidf("run_timeout must be above zero")
		}
	}
	inputs, err := req.inputs()
	if err == nil && req.Language == "pytest" {
		err = h.needPytest(r.Context())
	}
	if err != nil {
		return nil, err
	}
	return blameServer(h.Engine.Execute(r.Context(), engine.Call{Principal: caller.Principal, Wait: true, Detach: true, Pytest: req.Language == "pytest", Request: client.Request{
		Code: *req.Code, Language: cmp.Or(languages[req.Language], req.Language), Stdin: req.Stdin, Nonce: req.Nonce,
		Files: inputs, Limits: limits, InlineFiles: new(len(req.FetchFiles) > 0),
	}}))
}

// blameServer keeps a server that is short of memory from passing for code that failed.
func blameServer(res *client.Result, err error) (*client.Result, error) {
	if err == nil && res.LimitHit == client.LimitServerMemory {
		return nil, problem.Unavailable(nil, door.Stop(res))
	}
	return res, err
}

// needPytest keeps a missing package from passing for a failed test.
func (h handler) needPytest(ctx context.Context) error {
	all, err := h.Engine.Environments(ctx)
	for _, env := range all {
		if env.Name == "default" && slices.ContainsFunc(env.Packages, func(p client.Package) bool { return p.Name == "pytest" }) {
			return nil
		}
	}
	return cmp.Or(err, door.Invalidf("pytest is not installed in the server's default environment"))
}

func render(req *request, res *client.Result) reply {
	run := &runResult{Status: "Finished", ExecutionTime: res.Usage.WallMS / 1000, ReturnCode: res.ExitCode, Stdout: res.Stdout, Stderr: res.Stderr}
	switch {
	case res.Status == client.StatusTimeout:
		run.Status, run.ReturnCode = "TimeLimitExceeded", nil
	case res.ExitCode == nil:
		run.ReturnCode = new(-cmp.Or(res.Signal, 9)) // as Python's subprocess has it
	}
	status := "Failed"
	if door.Stop(res) == "" && *run.ReturnCode == 0 {
		status = "Success"
	}
	fetched, notes := req.fetch(res.Files)
	return reply{Status: status, Message: strings.Join(append(door.Notes(res), notes...), " "), RunResult: run, Files: fetched}
}

// refuse answers with a SandboxError, which is never the code's own failure.
func refuse(w http.ResponseWriter, r *http.Request, err error, status int) {
	problem := api.ProblemOf(r.Context(), err)
	switch {
	case problem.Code == client.CodeBusy, problem.Status >= http.StatusInternalServerError:
		status = http.StatusGatewayTimeout // the one status on which trainers try again
	case problem.Code == client.CodeTooLarge && status != http.StatusOK:
		status = problem.Status
	}
	api.SetProblemHeaders(w.Header(), problem)
	api.WriteJSON(w, status, struct {
		reply
		Problem *client.Problem `json:"sealbox_problem"`
	}{reply{Status: "SandboxError", Message: problem.Error(), Files: map[string][]byte{}}, problem})
}
