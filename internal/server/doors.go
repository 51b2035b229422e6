package server

import (
	"slices"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/native"
)

// Doors returns the routes of every protocol. It does not use the service
// before a request comes, so a test may list them with an empty one.
func Doors(service *api.Service) []api.Route {
	return slices.Concat(
		native.Routes(service),
	)
}
