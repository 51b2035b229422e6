package server

import (
	"net/http"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
)

// router sends each request to its route, and answers the rest with problems
// where http.ServeMux would redirect or write plain text.
type router struct {
	mux      *http.ServeMux
	patterns map[string]bool
}

func newRouter(routes []api.Route) *router {
	router := &router{http.NewServeMux(), map[string]bool{}}
	for _, route := range routes {
		name := route.String()
		router.patterns[name] = true
		router.mux.HandleFunc(name, func(w http.ResponseWriter, r *http.Request) {
			api.VisitOf(r.Context()).Route = name
			route.Handler(w, r)
		})
	}
	unknown := []string{"/"}
	for name := range router.patterns {
		// Without this, /a would be redirected to the subtree /a/{rest...}.
		if parent := name[:strings.LastIndex(name, "/")]; strings.HasSuffix(name, "...}") && strings.Contains(parent, "/") {
			unknown = append(unknown, parent)
		}
	}
	slices.Sort(unknown)
	for _, name := range slices.Compact(unknown) {
		if !router.patterns[name] {
			router.mux.HandleFunc(name, router.unknown)
		}
	}
	return router
}

func (router *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if path := r.URL.EscapedPath(); !strings.HasPrefix(path, "/") ||
		strings.Contains(path, "//") || strings.Contains(path+"/", "/./") || strings.Contains(path+"/", "/../") {
		api.WriteProblem(w, r, api.Problemf(client.CodeInvalidRequest, `a path must have no empty, "." or ".." part`))
		return
	}
	router.mux.ServeHTTP(w, r)
}

func (router *router) unknown(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := router.mux.Handler(&http.Request{Method: method, URL: r.URL}); router.patterns[pattern] {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		api.WriteProblem(w, r, api.Problemf(client.CodeNotFound, "there is no such route: /api/v1/openapi.json lists them"))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	api.WriteProblem(w, r, api.Problemf(api.CodeMethodNotAllowed, "this route takes only %s", strings.Join(allowed, ", ")))
}
