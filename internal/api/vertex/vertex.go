// Package vertex is the door for Vertex AI Agent Engine's code-execution
// sandboxes. docs/vertex.md lists what is supported.
package vertex

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// Routes returns the door's routes: each under both versions, and with and
// without a project, which a client that has an API key leaves off.
func Routes(s *api.Service) []api.Route {
	const (
		engines   = "/reasoningEngines"
		anEngine  = engines + "/{engine}"
		sandboxes = anEngine + "/sandboxEnvironments"
		aSandbox  = sandboxes + "/{sandbox}"
		snapshots = anEngine + "/sandboxEnvironmentSnapshots"
		aSnapshot = snapshots + "/{snapshot}"
	)
	table := []struct {
		method, pattern string
		answer          func(*request) (any, error)
	}{
		{http.MethodPost, engines, (*request).createEngine},
		{http.MethodGet, engines, (*request).listEngines},
		{http.MethodGet, anEngine, (*request).getEngine},
		{http.MethodDelete, anEngine, (*request).deleteEngine},
		{http.MethodGet, anEngine + "/operations/{operation}", (*request).getOperation},
		{http.MethodPost, sandboxes, (*request).createSandbox},
		{http.MethodGet, sandboxes, (*request).listSandboxes},
		{http.MethodGet, aSandbox, (*request).getSandbox},
		{http.MethodDelete, aSandbox, (*request).deleteSandbox},
		{http.MethodGet, aSandbox + "/operations/{operation}", (*request).getOperation},
		{http.MethodPost, aSandbox, (*request).act},             // as ID:VERB
		{http.MethodPost, aSandbox + "/{verb}", (*request).act}, // as ID/:VERB
		{http.MethodGet, snapshots, (*request).listSnapshots},
		{http.MethodGet, aSnapshot, (*request).getSnapshot},
		{http.MethodDelete, aSnapshot, (*request).deleteSnapshot},
		{http.MethodGet, aSnapshot + "/operations/{operation}", (*request).getOperation},
	}
	routes := []api.Route{{Method: http.MethodPost, Pattern: "/token", Handler: exchangeToken(s)}}
	for _, version := range []string{"/v1beta1", "/v1"} {
		for _, parent := range []string{"/projects/{project}/locations/{location}", ""} {
			for _, line := range table {
				routes = append(routes, api.Route{Method: line.method, Pattern: version + parent + line.pattern, Handler: serve(s, line.answer)})
			}
		}
		routes = append(routes, api.Route{Pattern: version + "/{unsupported...}", Handler: serve(s, (*request).unsupported)})
	}
	return routes
}

// request is an authenticated request.
type request struct {
	*http.Request
	service *api.Service
	caller  api.Caller
}

func serve(s *api.Service, answer func(*request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var value any
		caller, err := s.Auth.Token(r, cmp.Or(api.BearerToken(r), r.Header.Get("X-Goog-Api-Key")))
		if err == nil {
			value, err = answer(&request{r, s, caller})
		}
		if err != nil {
			refuse(w, r, err)
			return
		}
		api.WriteJSON(w, http.StatusOK, value)
	}
}

func (r *request) unsupported() (any, error) {
	return nil, door.Invalidf("%s %.200s is not supported: sealbox serves engines, code-execution sandboxes, their snapshots and operations",
		r.Method, r.URL.Path)
}

// refuse answers with an error in the form of Google's APIs.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	problem := api.ProblemOf(r.Context(), err)
	code, status := problem.Status, "UNAVAILABLE"
	switch problem.Code {
	case client.CodeInvalidRequest, client.CodeTooLarge:
		status = "INVALID_ARGUMENT"
	case client.CodeUnauthenticated:
		status = "UNAUTHENTICATED"
	case client.CodePolicyDenied:
		status = "PERMISSION_DENIED"
	case client.CodeNotFound:
		status = "NOT_FOUND"
	case client.CodeConflict:
		code, status = http.StatusBadRequest, "FAILED_PRECONDITION"
	case client.CodeBusy:
		status = "RESOURCE_EXHAUSTED"
	}
	api.SetProblemHeaders(w.Header(), problem)
	api.WriteJSON(w, code, map[string]any{"error": map[string]any{
		"code": code, "message": problem.Detail, "status": status, "sealbox_problem": problem,
	}})
}

// exchangeToken is the token URL of default credentials. The refresh token is
// a sealbox token, and so is the access token.
func exchangeToken(s *api.Service) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 16<<10) // a stranger may send it
		w.Header().Set("Cache-Control", "no-store")
		if r.PostFormValue("grant_type") != "refresh_token" {
			api.WriteJSON(w, http.StatusBadRequest, map[string]string{
				"error": "unsupported_grant_type", "error_description": "send a form with grant_type=refresh_token",
			})
			return
		}
		// Not Auth.Token, as a client names no subject here.
		secret := r.PostFormValue("refresh_token")
		err := s.Auth.Check(r, secret)
		if err == nil {
			api.WriteJSON(w, http.StatusOK, map[string]any{"access_token": secret, "expires_in": 3600, "token_type": "Bearer"})
		} else if api.ProblemOf(r.Context(), err).Code == client.CodeUnauthenticated {
			api.WriteJSON(w, http.StatusBadRequest, map[string]string{
				"error": "invalid_grant", "error_description": "the refresh token is not a sealbox token, or has been revoked",
			})
		} else {
			refuse(w, r, err)
		}
	}
}

// fields is a small request's body, with its keys in camelCase at any depth.
type fields map[string]any

func (r *request) fields() (fields, error) {
	var body map[string]any
	err := door.Read(r.Request, door.SmallBody, &body)
	return camelKeys(body), err
}

func camelKeys(object map[string]any) map[string]any {
	renamed := make(map[string]any, len(object))
	for key, value := range object {
		words := strings.Split(key, "_")
		for i, word := range words {
			if i > 0 && word != "" {
				words[i] = strings.ToUpper(word[:1]) + word[1:]
			}
		}
		if inner, ok := value.(map[string]any); ok && key != "labels" {
			value = camelKeys(inner)
		}
		renamed[strings.Join(words, "")] = value
	}
	return renamed
}

func (f fields) decode(into any) error {
	data, err := json.Marshal(f)
	return cmp.Or(err, door.Decode(data, into))
}

// query returns a parameter by either of its spellings.
func (r *request) query(camel, snake string) string {
	values := r.URL.Query()
	return cmp.Or(values.Get(camel), values.Get(snake))
}

// listing reads a list's parameters. The one filter is display_name="NAME".
func (r *request) listing() (page engine.Page, displayName string, err error) {
	page.Cursor = r.query("pageToken", "page_token")
	if page.Limit, err = strconv.Atoi(cmp.Or(r.query("pageSize", "page_size"), "0")); err != nil || page.Limit < 0 {
		return page, "", door.Invalidf("pageSize must be a whole number, and not negative")
	}
	filter := strings.TrimSpace(r.URL.Query().Get("filter"))
	if filter == "" {
		return page, "", nil
	}
	field, value, _ := strings.Cut(filter, "=")
	field, value = strings.TrimSpace(field), strings.TrimSpace(value)
	if displayName = value; strings.ContainsAny(value, `" `) {
		displayName, _ = strconv.Unquote(value)
	}
	if displayName == "" || field != "display_name" && field != "displayName" {
		return page, "", door.Invalidf(`the filter %.80q is not supported: use display_name="NAME"`, filter)
	}
	return page, displayName, nil
}
