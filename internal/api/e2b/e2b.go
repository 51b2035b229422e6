// Package e2b is the door for E2B's clients: its control plane, its code
// interpreter, and the files and commands of its in-sandbox daemon.
// docs/e2b.md lists what is supported.
package e2b

import (
	"errors"
	"net/http"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// Routes returns the door's routes.
func Routes(s *api.Service) []api.Route {
	const get, post, remove = http.MethodGet, http.MethodPost, http.MethodDelete
	var routes []api.Route
	add := func(method, pattern string, enter func(*request) error, form errorForm, handle func(*request) error) {
		routes = append(routes, api.Route{Method: method, Pattern: pattern, Handler: func(w http.ResponseWriter, hr *http.Request) {
			r := &request{Request: hr, w: w, service: s}
			err := enter(r)
			if err == nil {
				err = handle(r)
			}
			if err != nil {
				told := api.ProblemOf(r.Context(), err)
				api.SetProblemHeaders(w.Header(), told)
				form(r, told, err)
			}
		}})
	}

	control := func(method, pattern string, handle func(*request) error) {
		add(method, pattern, (*request).enterWithKey, controlError, handle)
	}
	for _, version := range []string{"", "/v2"} {
		control(post, version+"/sandboxes", (*request).create)
		control(get, version+"/sandboxes", (*request).list)
		control(get, version+"/sandboxes/{id}", (*request).info)
		control(remove, version+"/sandboxes/{id}", (*request).kill)
		control(get, version+"/sandboxes/{id}/metrics", (*request).metrics)
		control(post, version+"/sandboxes/{id}/connect", (*request).connect)
		control(post, version+"/sandboxes/{id}/timeout", (*request).setTimeout)
		control(post, version+"/sandboxes/{id}/pause", (*request).pause)
		control(post, version+"/sandboxes/{id}/fork", (*request).fork)
		control(post, version+"/sandboxes/{id}/snapshots", (*request).createSnapshot)
		control("", version+"/sandboxes/{id}/{unsupported...}", (*request).unsupported)
	}
	control(get, "/snapshots", (*request).listSnapshots)
	control(remove, "/templates/{snapshot}", (*request).deleteSnapshot)
	for _, family := range []string{"/templates", "/v2/templates", "/v3/templates", "/snapshots", "/volumes", "/secrets"} {
		control("", family, (*request).unsupported)
		control("", family+"/{unsupported...}", (*request).unsupported)
	}

	inside := func(method, pattern string, form errorForm, handle func(*request) error) {
		add(method, pattern, (*request).enterAwake, form, handle)
	}
	add(get, "/health", (*request).enterSandbox, daemonError, (*request).health)
	inside(post, "/execute", textError, (*request).execute)
	inside(get, "/contexts", textError, (*request).listContexts)
	inside(post, "/contexts", textError, (*request).createContext)
	inside(post, "/contexts/{context}/restart", textError, (*request).restartContext)
	inside(remove, "/contexts/{context}", textError, (*request).removeContext)
	inside(get, "/files", daemonError, (*request).download)
	inside(post, "/files", daemonError, (*request).upload)
	inside(post, "/filesystem.Filesystem/Stat", rpcError, unary((*request).stat))
	inside(post, "/filesystem.Filesystem/MakeDir", rpcError, unary((*request).makeDir))
	inside(post, "/filesystem.Filesystem/Move", rpcError, unary((*request).move))
	inside(post, "/filesystem.Filesystem/ListDir", rpcError, unary((*request).listDir))
	inside(post, "/filesystem.Filesystem/Remove", rpcError, unary((*request).remove))
	watches := new(polledWatches)
	inside(post, "/filesystem.Filesystem/WatchDir", rpcError, (*request).watchDir)
	inside(post, "/filesystem.Filesystem/CreateWatcher", rpcError, unary(watches.create))
	inside(post, "/filesystem.Filesystem/GetWatcherEvents", rpcError, unary(watches.poll))
	inside(post, "/filesystem.Filesystem/RemoveWatcher", rpcError, unary(watches.remove))
	inside(post, "/filesystem.Filesystem/{unsupported}", rpcError, (*request).unsupported)
	inside(post, "/process.Process/Start", rpcError, (*request).start)
	inside(post, "/process.Process/Connect", rpcError, (*request).attach)
	inside(post, "/process.Process/List", rpcError, unary((*request).listCommands))
	inside(post, "/process.Process/SendInput", rpcError, unary((*request).sendInput))
	inside(post, "/process.Process/Update", rpcError, unary((*request).resize))
	inside(post, "/process.Process/CloseStdin", rpcError, unary((*request).closeStdin))
	inside(post, "/process.Process/SendSignal", rpcError, unary((*request).sendSignal))
	inside(post, "/process.Process/{unsupported}", rpcError, (*request).unsupported)
	return routes
}

// request is a request, with what its credential has proved.
type request struct {
	*http.Request
	w       http.ResponseWriter
	service *api.Service

	caller  api.Caller
	sandbox sandbox.Info // if it names one
	state   client.State // what calls keep, on the routes inside a sandbox
}

func (r *request) read(into any) error { return door.Read(r.Request, door.SmallBody, into) }

func (r *request) reply(status int, value any) error {
	api.WriteJSON(r.w, status, value)
	return nil
}

func (r *request) noContent() error {
	r.w.WriteHeader(http.StatusNoContent)
	return nil
}

// unsupported is a 400, as clients try again after most other statuses.
func (r *request) unsupported() error {
	return door.Invalidf("%s %.200s is not supported by sealbox", r.Method, r.URL.Path)
}

// An errorForm writes a problem as one of E2B's servers would.
type errorForm func(r *request, told *client.Problem, cause error)

func controlError(r *request, told *client.Problem, _ error) {
	api.WriteJSON(r.w, told.Status, map[string]any{"code": told.Status, "message": told.Detail})
}

// insideStatus is a problem's status on the routes inside a sandbox, where 502 means that it has ended or is paused.
func insideStatus(told *client.Problem, cause error) int {
	switch {
	case errors.Is(cause, problem.ErrNoSandbox), errors.Is(cause, errPaused):
		return http.StatusBadGateway
	case errors.Is(cause, problem.ErrWorkspaceFull):
		return http.StatusInsufficientStorage
	case told.Code == client.CodeConflict:
		return http.StatusBadRequest
	case told.Code == client.CodeChannelViolation:
		return http.StatusInternalServerError
	}
	return told.Status
}

// insideDetail has the words by which clients tell a sandbox that is not running from one that they cannot reach.
func insideDetail(told *client.Problem, cause error) string {
	if errors.Is(cause, problem.ErrNoSandbox) || errors.Is(cause, errPaused) {
		return "a running sandbox was not found: " + told.Detail
	}
	return told.Detail
}

func daemonError(r *request, told *client.Problem, cause error) {
	status := insideStatus(told, cause)
	api.WriteJSON(r.w, status, map[string]any{"code": status, "message": insideDetail(told, cause)})
}

func textError(r *request, told *client.Problem, cause error) {
	http.Error(r.w, insideDetail(told, cause), insideStatus(told, cause))
}
