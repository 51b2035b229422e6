// Package native is sealbox's own HTTP API, which docs/api.md describes.
package native

import (
	"encoding/json"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"sync"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/receipt"
)

const (
	prefix       = "/api/v1"
	maxSmallBody = 64 << 10 // of a request that carries no call
	usualPage    = 100
	largestPage  = 1000

	fileType = "application/octet-stream"
	tarType  = "application/x-tar"
)

// operations is the whole API. The routes and the OpenAPI document both come from it.
func operations() []operation {
	const get, post, put, patch, remove = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete
	return []operation{
		define(post, "/executions", "execute", "Run code in a fresh sandbox", execute, executes, idempotent),
		define(get, "/executions/{id}", "getExecution", "Describe an execution that is under way", getExecution, forOperators),
		define(post, "/executions/{id}/cancel", "cancelExecution", "End an execution; its result says so", cancel, forOperators),
		define(post, "/executions/{id}/tool_results", "answerToolCall", "Answer a running execution's call of a tool", answerTool, carriesCode),
		define(get, "/executions/{id}/receipt", "getExecutionReceipt", "Get a past execution's receipt", executionReceipt),
		define(post, "/gradings", "grade", "Judge a solution by tests or cases that it cannot reach", grade, carriesCode),
		define(get, "/receipts", "listOwnReceipts", "List all of an owner's receipts, oldest first", listOwnReceipts, paged, inPeriod),
		define(get, "/receipts/{id}", "getReceipt", "Get a receipt by its id", receiptByID),

		define(post, "/sandboxes", "createSandbox", "Make a sandbox that is kept between calls", createSandbox, creates, idempotent),
		define(get, "/sandboxes", "listSandboxes", "List sandboxes, oldest first", listSandboxes, paged, byMetadata),
		define(get, "/sandboxes/{id}", "getSandbox", "Describe a sandbox", getSandbox),
		define(patch, "/sandboxes/{id}", "updateSandbox", "Set a sandbox's life, counted from now", updateSandbox),
		define(remove, "/sandboxes/{id}", "deleteSandbox", "End a sandbox; its receipts are kept", deleteSandbox, forOperators),
		define(post, "/sandboxes/{id}/executions", "executeInSandbox", "Run code in a sandbox; simultaneous calls queue", execute, executes, idempotent),
		define(post, "/sandboxes/{id}/pause", "pauseSandbox", "Save a sandbox and freeze it, once its running call has ended", pauseSandbox),
		define(post, "/sandboxes/{id}/resume", "resumeSandbox", "End a pause, as a call would", resumeSandbox),
		define(post, "/sandboxes/{id}/forks", "forkSandbox", "Make copies of a sandbox, with its files and variables", forkSandbox, creates, idempotent),
		define(post, "/sandboxes/{id}/snapshots", "createSnapshot", "Keep a sandbox's files and variables as they are now", createSnapshot, creates, idempotent),
		define(get, "/snapshots", "listSnapshots", "List snapshots, oldest first", listSnapshots, paged, byMetadata),
		define(get, "/snapshots/{id}", "getSnapshot", "Describe a snapshot", getSnapshot),
		define(remove, "/snapshots/{id}", "deleteSnapshot", "Delete a snapshot; sandboxes made from it lose nothing", deleteSnapshot),
		define(get, "/sandboxes/{id}/receipts", "listReceipts", "List a sandbox's chain of receipts, oldest first", listReceipts, paged),

		define(get, "/sandboxes/{id}/files", "listFiles", "List a sandbox's files", listFiles, paged, inFolder,
			takes("all", "boolean", "Lists folders and links too, and gives each entry's type, mode, time and target.")),
		define(put, "/sandboxes/{id}/files/{path...}", "putFile", "Write a file, and make its folders", putFile,
			takes("mode", "string", "In octal, such as 755. Without it, a file that is replaced keeps its own.")),
		define(get, "/sandboxes/{id}/files/{path...}", "getFile", "Read a file", getFile),
		define(remove, "/sandboxes/{id}/files/{path...}", "deleteFile", "Delete a file, or a folder with all in it", deleteFile),
		define(put, "/sandboxes/{id}/archive", "putArchive", "Unpack a tar, plain or gzipped, into a folder", putArchive, inFolder, asTar),
		define(get, "/sandboxes/{id}/archive", "getArchive", "Read a folder as a tar", getArchive, inFolder, asTar),
		define(get, "/sandboxes/{id}/watch", "watchFolder", "Follow the changes in a folder, as events", watchFolder, inFolder, asEvents,
			takes("recursive", "boolean", "Covers the folders below it too.")),

		define(post, "/sandboxes/{id}/processes", "startProcess", "Start a process in a memory sandbox, beside its cells", startProcess, creates, waits, carriesCode),
		define(get, "/sandboxes/{id}/processes", "listProcesses", "List the processes that run or have ended lately", listProcesses),
		define(get, "/sandboxes/{id}/processes/{process}", "getProcess", "Describe a process, with its receipt once it has ended", getProcess, waits),
		define(get, "/sandboxes/{id}/processes/{process}/output", "readOutput", "Read a process's output", readOutput,
			takes("stream", "string", "stdout unless given, or stderr."),
			takes("offset", "integer", "Where to begin: the first byte that is still held, unless given."),
			takes("follow", "boolean", "Waits for more, until the process ends.")),
		define(post, "/sandboxes/{id}/processes/{process}/input", "sendInput", "Write to a process's stdin", sendInput,
			takes("close", "boolean", "Closes stdin afterwards.")),
		define(post, "/sandboxes/{id}/processes/{process}/signal", "signalProcess", "Signal a process's group; KILL ends all that it started", signalProcess),
		define(post, "/sandboxes/{id}/processes/{process}/resize", "resizeTerminal", "Set the size of a process's terminal", resizeTerminal),

		define(anyMethod, portPath, "reachPortRoot", "Reach the path / of a port in a memory sandbox", reachPort),
		define(anyMethod, portPath+"/{path...}", "reachPort", "Reach a port in a memory sandbox, by HTTP or a WebSocket", reachPort),
		define(post, "/sandboxes/{id}/previews", "createPreview", "Make an expiring link to a port, for a browser", createPreview, creates),

		define(get, "/activity", "getActivity", "List the kept sandboxes and running calls, with what they use", getActivity, forOperators),
		define(get, "/usage", "getUsage", "Get the totals of calls and processor time, by owner", getUsage, inPeriod, forOperators),

		define(get, "/environments", "listEnvironments", "List the environments, with their packages and digests", listEnvironments),
		define(get, "/keys", "listKeys", "List the public keys, the active one first", listKeys, public),
		define(get, "/openapi.json", "getOpenAPI", "Get this document", getDocument, public),
	}
}

// An operation is a route with its description.
type operation struct {
	method, path, id, summary string

	request, reply reflect.Type // nil if there is no body
	rawType        string       // the media type of a body that is rawBytes
	status         int
	handle         func(*exchange) error

	public, paged, idempotent, executes, carriesCode, forOperators bool
	query                                                          []parameter
}

type parameter struct{ name, kind, description string }

func takes(name, kind, description string) func(*operation) {
	return func(op *operation) { op.query = append(op.query, parameter{name, kind, description}) }
}

var (
	inFolder   = takes("path", "string", "The folder: the workspace unless given.")
	byMetadata = takes("metadata.KEY", "string", "Lists only those whose metadata has this value for KEY, which may be any key.")
)

func public(op *operation)      { op.public = true }
func paged(op *operation)       { op.paged = true }
func idempotent(op *operation)  { op.idempotent = true }
func executes(op *operation)    { op.executes, op.carriesCode = true, true }
func carriesCode(op *operation) { op.carriesCode = true }
func asEvents(op *operation)    { op.rawType = eventMediaType }
func asTar(op *operation)       { op.rawType = tarType }
func creates(op *operation)     { op.status = http.StatusCreated }

type (
	nothing  struct{} // stands for no body
	rawBytes struct{} // stands for a body that the handler streams itself
)

// An exchange is a request that has been let in, and the way to answer it.
type exchange struct {
	*api.Service
	api.Caller
	w http.ResponseWriter
	r *http.Request

	scope    engine.Scope // whose things it may list, describe and end
	given    object       // the body's fields
	query    url.Values
	page     engine.Page
	key      string // for idempotency
	answered bool   // by the handler itself
}

// define takes an operation's types from its handler, so the two cannot differ.
func define[In, Out any](method, path, id, summary string, handler func(*exchange, *In) (Out, error), traits ...func(*operation)) operation {
	op := operation{method: method, path: path, id: id, summary: summary, request: bodyType[In](), reply: bodyType[Out](), rawType: fileType, status: http.StatusOK}
	if op.reply == nil {
		op.status = http.StatusNoContent
	}
	for _, trait := range traits {
		trait(&op)
	}
	op.handle = func(x *exchange) error {
		var in In
		if err := op.read(x, &in); err != nil {
			return err
		}
		out, err := handler(x, &in)
		switch {
		case err != nil || x.answered:
		case op.reply == nil:
			x.w.WriteHeader(op.status)
		default:
			api.WriteJSON(x.w, op.status, out)
		}
		return err
	}
	return op
}

func bodyType[T any]() reflect.Type {
	switch t := reflect.TypeFor[T](); {
	case t == reflect.TypeFor[nothing]():
		return nil
	case t.Kind() == reflect.Pointer:
		return t.Elem()
	default:
		return t
	}
}

// read takes from a request what the operation is described to take.
func (op *operation) read(x *exchange, body any) (err error) {
	if !op.public && !x.scope.AllTenants {
		if x.Caller, err = x.Auth.Bearer(x.r); err != nil {
			return err
		}
		x.Keeps = "" // here each request names the state that it wants
		x.scope = engine.Scope{Owner: x.Owner, AllSubjects: x.Admin}
	}
	if op.paged || len(op.query) > 0 {
		// A pair that cannot be read must not be dropped: it may be the path, or a filter.
		if x.query, err = url.ParseQuery(x.r.URL.RawQuery); err != nil {
			return door.Invalidf("the query cannot be read: %v", err)
		}
	}
	if op.paged {
		if x.page, err = readPage(x.query); err != nil {
			return err
		}
	}
	if keys := x.r.Header[client.HeaderIdempotencyKey]; op.idempotent && len(keys) > 0 {
		if x.key = keys[0]; x.key == "" || len(keys) > 1 {
			return door.Invalidf("give one %s header, and not an empty one", client.HeaderIdempotencyKey)
		}
	}
	switch {
	case op.carriesCode:
		x.given, err = readJSON(x.r, x.MaxBody(), body)
	case op.request != nil && op.request != reflect.TypeFor[rawBytes]():
		x.given, err = readJSON(x.r, maxSmallBody, body)
	}
	return err
}

func readPage(query url.Values) (page engine.Page, err error) {
	page = engine.Page{Cursor: query.Get("cursor"), Limit: usualPage}
	if query.Has("limit") {
		if page.Limit, err = strconv.Atoi(query.Get("limit")); err != nil || page.Limit < 1 {
			return page, door.Invalidf("limit must be a whole number above zero")
		}
	}
	page.Limit = min(page.Limit, largestPage)
	return page, nil
}

// Routes returns the API's routes.
func Routes(service *api.Service) []api.Route {
	var routes []api.Route
	for _, op := range operations() {
		routes = append(routes, op.route(service, engine.Scope{}))
	}
	return routes
}

// route gives each request a scope, which if it is zero comes from its token.
func (op operation) route(service *api.Service, scope engine.Scope) api.Route {
	return api.Route{Method: op.method, Pattern: prefix + op.path, Handler: func(w http.ResponseWriter, r *http.Request) {
		if err := op.handle(&exchange{Service: service, w: w, r: r, scope: scope}); err != nil {
			api.WriteProblem(w, r, err)
		}
	}}
}

func (x *exchange) id() string { return x.r.PathValue("id") }

// flag reads a parameter that is false unless it is given.
func (x *exchange) flag(name string) (bool, error) {
	set, err := strconv.ParseBool(x.query.Get(name))
	if err != nil && x.query.Has(name) {
		return false, door.Invalidf("%s must be true or false", name)
	}
	return set, nil
}

func executionReceipt(x *exchange, _ *nothing) (*receipt.Envelope, error) {
	return envelope(x.Engine.ExecutionReceipt(x.r.Context(), x.Principal, x.id()))
}

func receiptByID(x *exchange, _ *nothing) (*receipt.Envelope, error) {
	return envelope(x.Engine.Receipt(x.r.Context(), x.Principal, x.id()))
}

func envelope(stored json.RawMessage, err error) (*receipt.Envelope, error) {
	if err != nil {
		return nil, err
	}
	var e receipt.Envelope
	return &e, json.Unmarshal(stored, &e)
}

func listEnvironments(x *exchange, _ *nothing) (client.EnvironmentList, error) {
	environments, err := x.Engine.Environments(x.r.Context())
	return client.EnvironmentList{Environments: environments}, err
}

func listKeys(x *exchange, _ *nothing) (client.KeyList, error) {
	keys, err := x.Keys.List()
	return client.KeyList{Keys: keys}, err
}

var document struct {
	once sync.Once
	text []byte
}

func getDocument(*exchange, *nothing) (json.RawMessage, error) {
	document.once.Do(func() { document.text = Document() })
	return document.text, nil
}
