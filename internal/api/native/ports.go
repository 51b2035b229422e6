package native

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/api/ports"
)

const (
	anyMethod        = ""
	portPath         = "/sandboxes/{id}/ports/{port}"
	usualPreviewLife = time.Hour
)

func reachPort(x *exchange, _ *rawBytes) (rawBytes, error) {
	port, err := api.ParsePort(x.r.PathValue("port"))
	if err != nil {
		return rawBytes{}, err
	}
	named := strings.Count(prefix+portPath, "/") + 1
	parts := strings.SplitN(x.r.URL.EscapedPath(), "/", named+1)
	x.answered = true
	return rawBytes{}, ports.Forward(x.Service, x.w, x.r, ports.Target{
		Address: api.Address{Sandbox: x.id(), Port: port}, Caller: x.Caller, Prefix: strings.Join(parts[:named], "/"),
	})
}

func createPreview(x *exchange, request *client.PreviewRequest) (client.Preview, error) {
	found, err := x.Engine.Sandbox(x.r.Context(), x.Principal, x.id())
	if err != nil {
		return client.Preview{}, err
	}
	if err := cmp.Or(x.Previews.Check(), x.Engine.CheckPorts(found.State), x.notZero("ttl_seconds", request.TTLSeconds)); err != nil {
		return client.Preview{}, err
	}
	longest := x.Engine.Settings().Bounds.MaxTTL
	switch most := int64(longest / time.Second); {
	case request.Port < 1 || request.Port > math.MaxUint16:
		return client.Preview{}, door.Invalidf(`the field "port" must be from 1 to 65535`)
	case request.TTLSeconds < 0 || request.TTLSeconds > most:
		return client.Preview{}, door.Invalidf("ttl_seconds must be from 1 to %d", most)
	}
	life := cmp.Or(time.Duration(request.TTLSeconds)*time.Second, min(usualPreviewLife, longest))
	x.w.Header().Set("Cache-Control", "no-store")
	return ports.NewLink(x.Service, x.r, x.Caller, api.Address{Sandbox: found.ID, Port: uint16(request.Port)}, life), nil
}

// describePort adds an operation that takes any method to its path in the OpenAPI document, once for each that is usual.
func (op operation) describePort(path object, types schemas) {
	id := op.id
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions} {
		op.id = id + method[:1] + strings.ToLower(method[1:])
		described := op.describe(types)
		anything := object{"*/*": object{}}
		described["responses"].(object)[strconv.Itoa(op.status)] = object{
			"description": "The guest's reply, which may have any status. It has the header " + client.HeaderPort + ", and sealbox's own problems do not.",
			"content":     anything,
		}
		if described["requestBody"] = (object{"required": false, "content": anything}); method[0] != 'P' {
			delete(described, "requestBody")
		}
		for _, parameter := range described["parameters"].([]object) {
			if parameter["name"] == "path" {
				parameter["description"] = "What the guest is asked for, with any slashes and any query."
			}
		}
		path[strings.ToLower(method)] = described
	}
}
