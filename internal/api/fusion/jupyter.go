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
)

const defaultTotalTimeout = 45 // seconds

type notebook struct {
	files
	Cells        []string `json:"cells"`
	CellTimeout  float64  `json:"cell_timeout"` // zero for none
	TotalTimeout float64  `json:"total_timeout"`
	Kernel       string   `json:"kernel"`
}

type notebookReply struct {
	Status      string            `json:"status"`
	Message     string            `json:"message"`
	Driver      runResult         `json:"driver"`
	Cells       []cellResult      `json:"cells"`
	ExecutorPod *string           `json:"executor_pod_name"`
	Files       map[string][]byte `json:"files"`
}

type cellResult struct {
	Stdout  string          `json:"stdout"`
	Stderr  string          `json:"stderr"`
	Display []client.Bundle `json:"display"`
	Error   []cellError     `json:"error"`
	Result  *client.Result  `json:"sealbox_result"`
}

type cellError struct {
	Name      string   `json:"ename"`
	Value     string   `json:"evalue"`
	Traceback []string `json:"traceback"`
}

func (h handler) runJupyter(w http.ResponseWriter, r *http.Request) {
	caller, ok := h.caller(w, r)
	if !ok {
		return
	}
	req := notebook{TotalTimeout: defaultTotalTimeout, Kernel: "python3"}
	err := door.Read(r, h.MaxBody(), &req)
	if err == nil && (req.Cells == nil || req.Kernel != "python3" || req.CellTimeout < 0 || req.TotalTimeout <= 0) {
		err = door.Invalidf("cells is required, kernel must be python3, and timeouts must be above zero")
	}
	if err != nil {
		refuse(w, r, err, http.StatusUnprocessableEntity)
		return
	}
	answer, err := h.runNotebook(r.Context(), caller.Principal, &req)
	if err != nil {
		refuse(w, r, err, http.StatusOK)
		return
	}
	api.WriteJSON(w, http.StatusOK, answer)
}

// runNotebook goes on past a cell that raises, and stops at one that is stopped or loses the interpreter.
func (h handler) runNotebook(ctx context.Context, who engine.Principal, req *notebook) (*notebookReply, error) {
	inputs, err := req.inputs()
	if err != nil {
		return nil, err
	}
	made, err := h.Engine.CreateSandbox(ctx, who, engine.NewSandbox{Request: client.SandboxRequest{State: client.StateMemory}})
	if err != nil {
		return nil, err
	}
	defer func() { _ = h.Engine.DeleteSandbox(context.WithoutCancel(ctx), who, made.ID) }() // if that fails, it expires

	answer := &notebookReply{Status: "Success", Driver: runResult{Status: "Finished", ReturnCode: new(0)}, Cells: []cellResult{}}
	var written []client.OutputFile
	var notes []string
	for _, code := range req.Cells {
		left := req.TotalTimeout - answer.Driver.ExecutionTime
		timeout := max(min(left, cmp.Or(req.CellTimeout, left), h.Engine.Settings().Max.TimeoutSeconds), 0.001)
		res, err := blameServer(h.Engine.Execute(ctx, engine.Call{Principal: who, Sandbox: made.ID, Wait: true, Detach: true, Request: client.Request{
			Code: code, Files: inputs, Limits: client.Limits{TimeoutSeconds: timeout}, InlineFiles: new(len(req.FetchFiles) > 0),
		}}))
		if err != nil {
			return nil, err
		}
		inputs, written, notes = nil, append(written, res.Files...), append(notes, door.Notes(res)...)
		answer.Cells = append(answer.Cells, renderCell(res))
		answer.Driver.ExecutionTime += res.Usage.WallMS / 1000
		if door.Stop(res) != "" || res.StateLost {
			answer.Status, answer.Driver.Status, answer.Driver.ReturnCode = "Failed", "Error", nil
			if res.Status == client.StatusTimeout {
				answer.Driver.Status = "TimeLimitExceeded"
			}
			break
		}
	}
	fetched, more := req.fetch(written)
	answer.Files, answer.Message = fetched, strings.Join(append(notes, more...), " ")
	return answer, nil
}

func renderCell(res *client.Result) cellResult {
	cell := cellResult{Stdout: res.Stdout, Stderr: res.Stderr, Display: slices.Clone(res.Displays), Error: []cellError{}, Result: res}
	if len(res.Value) > 0 {
		cell.Display = append(cell.Display, res.Value)
	}
	if e := res.Error; e != nil {
		cell.Error = append(cell.Error, cellError{e.Name, e.Message, strings.Split(strings.TrimSuffix(e.Traceback, "\n"), "\n")})
	}
	return cell
}
