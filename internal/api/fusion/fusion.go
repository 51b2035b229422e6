// Package fusion is the door for SandboxFusion's /run_code, as RL trainers call
// it. Every call is a one-shot. docs/sandboxfusion.md lists what is supported.
package fusion

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

const defaultTimeout = 10 // seconds

// Routes returns the door's routes. Its clients send no credential, so a token may ride in the URL.
func Routes(s *api.Service) (routes []api.Route) {
	for _, prefix := range []string{"", "/fusion/{token}"} {
		routes = append(routes,
			api.Route{Method: http.MethodPost, Pattern: prefix + "/run_code", Handler: handler{s}.runCode},
			api.Route{Method: http.MethodGet, Pattern: prefix + "/v1/ping", Handler: ping})
	}
	return routes
}

func ping(w http.ResponseWriter, _ *http.Request) { api.WriteJSON(w, http.StatusOK, "pong") }

// languages has those that SandboxFusion calls by another name.
var languages = map[string]string{"nodejs": client.JavaScript}

type request struct {
	Code       *string                `json:"code"`
	Language   string                 `json:"language"`
	Stdin      string                 `json:"stdin"`
	RunTimeout *float64               `json:"run_timeout"`
	MemoryMB   int64                  `json:"memory_limit_MB"`
	Files      map[string]*door.Bytes `json:"files"`
	FetchFiles []string               `json:"fetch_files"`
	Nonce      string                 `json:"nonce"` // sealbox's own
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

func (h handler) runCode(w http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	caller, err := h.Auth.Token(r, cmp.Or(r.PathValue("token"), api.BearerToken(r), password, r.URL.Query().Get("token")))
	if err != nil {
		refuse(w, r, err, http.StatusUnauthorized)
		return
	}
	var req request
	err = door.Read(r, h.MaxBody(), &req)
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
	for _, name := range req.FetchFiles {
		if name = door.Relative(name); path.IsAbs(name) || strings.HasPrefix(name+"/", "../") {
			return nil, door.Invalidf("fetch_files: %.80q is outside the working directory", name)
		}
	}
	call := engine.Call{Principal: caller.Principal, Wait: true, Detach: true, Request: client.Request{
		Code: *req.Code, Language: cmp.Or(languages[req.Language], req.Language), Stdin: req.Stdin, Nonce: req.Nonce,
		Limits: limits, InlineFiles: new(len(req.FetchFiles) > 0),
	}}
	for _, name := range slices.Sorted(maps.Keys(req.Files)) {
		if content := req.Files[name]; content != nil {
			call.Request.Files = append(call.Request.Files, client.InputFile{Path: door.Relative(name), ContentBase64: *content})
		}
	}
	return h.Engine.Execute(r.Context(), call)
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
	files, notes := fetch(req, res)
	return reply{Status: status, Message: strings.Join(append(door.Notes(res), notes...), " "), RunResult: run, Files: files}
}

// fetch returns those of the wanted files that the call made or was given.
func fetch(req *request, res *client.Result) (files map[string][]byte, notes []string) {
	there := map[string][]byte{}
	for name, content := range req.Files {
		if content != nil {
			there[door.Relative(name)] = *content
		}
	}
	for _, file := range res.Files {
		there[file.Path], _ = door.Content(file)
	}
	files = map[string][]byte{}
	for _, name := range req.FetchFiles {
		if content, ok := there[door.Relative(name)]; content != nil {
			files[name] = content
		} else if ok {
			notes = append(notes, fmt.Sprintf("%s is too large to return.", name))
		}
	}
	return files, notes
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
