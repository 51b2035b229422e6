package e2b

import (
	"cmp"
	"maps"
	"math"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// timeout bounds a cell or a command. Clients name no limit for a cell: they hang up.
func (r *request) timeout() float64 {
	settings := r.service.Engine.Settings()
	return min(door.Timeout(settings, math.Inf(1)), settings.Max.TimeoutSeconds, cmp.Or(r.sandbox.Limits.TimeoutSeconds, math.Inf(1)))
}

// newCall gives a request the sandbox's variables, beneath its own.
func (r *request) newCall(asked client.Request) engine.Call {
	variables := map[string]string{}
	if r.state == client.StateMemory {
		variables = map[string]string{"HOME": home, "USER": user, "LOGNAME": user}
	}
	maps.Copy(variables, labelled(r.sandbox, labelVariable))
	maps.Copy(variables, asked.Env)
	asked.Env, asked.InlineFiles, asked.Limits.TimeoutSeconds = variables, new(false), r.timeout()
	return door.NewCall(r.caller, r.sandbox, asked)
}

func needsMemory(what string) *client.Problem {
	return api.Problemf(client.CodeInvalidRequest, "%s needs a sandbox that keeps its processes, and this token's sandboxes do not", what)
}
