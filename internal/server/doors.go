package server

import (
	"slices"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/e2b"
	"github.com/sealbox-dev/sealbox/internal/api/fusion"
	"github.com/sealbox-dev/sealbox/internal/api/mcp"
	"github.com/sealbox-dev/sealbox/internal/api/native"
	"github.com/sealbox-dev/sealbox/internal/api/vertex"
)

// Doors returns the routes of every protocol. It does not use the service
// before a request comes, so a test may list them with an empty one.
func Doors(service *api.Service) []api.Route {
	return slices.Concat(
		native.Routes(service),
		vertex.Routes(service),
		e2b.Routes(service),
		mcp.Routes(service),
		fusion.Routes(service),
	)
}
