package server

import (
	"net/http"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/e2b"
	"github.com/sealbox-dev/sealbox/internal/api/ports"
)

// withPreviews takes every request for a host below the preview domain, where
// guests' scripts run, so that none reaches the routes.
func withPreviews(service *api.Service, routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		at, below := service.Previews.Find(r)
		if !below {
			routes.ServeHTTP(w, r)
			return
		}
		api.VisitOf(r.Context()).Route = "preview"
		switch {
		case at.Port == 0:
			api.WriteProblem(w, r, api.Problemf(client.CodeNotFound, "hosts below the preview domain are named PORT-SANDBOX, and none serves the API"))
		case !ports.HasLink(r):
			e2b.ServeHost(service, w, r, at)
		default:
			if err := ports.ServeLink(service, w, r, at); err != nil {
				api.WriteProblem(w, r, err)
			}
		}
	})
}
