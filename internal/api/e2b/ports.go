package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/api/ports"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

// This file serves the host names that getHost makes up. E2B opens them to
// everybody unless told not to. Here they need the traffic access token unless told not to.

const (
	trafficHeader = "E2B-Traffic-Access-Token"

	labelMaskHost = "e2b.maskHost"
	// labelPublic has the id of the token that asked. It lacks the door's prefix, so no fork or snapshot gets it.
	labelPublic = "ports.public"
)

// takePortSettings moves the settings of a new sandbox's network that are about its ports into labels.
func (r *request) takePortSettings(network map[string]any) (labels map[string]string, err error) {
	public, mask := network["allowPublicTraffic"], network["maskRequestHost"]
	delete(network, "allowPublicTraffic")
	delete(network, "maskRequestHost")
	labels = map[string]string{}
	switch public {
	case nil, false:
	case true:
		if err := r.service.Previews.Check(); err != nil {
			return nil, err
		}
		labels[labelPublic] = r.caller.TokenID
	default:
		return nil, door.Invalidf("network.allowPublicTraffic must be true or false")
	}
	if door.IsSet(mask) {
		text, _ := mask.(string)
		if text == "" || len(text) > 255 || !httpguts.ValidHostHeader(maskedHost(text, 1)) {
			return nil, door.Invalidf("network.maskRequestHost must be a host, such as localhost:${PORT}")
		}
		labels[labelMaskHost] = text
	}
	return labels, nil
}

func maskedHost(mask string, port uint16) string {
	return strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(int(port)))
}

// ServeHost answers a request for a port's own host name that brings no preview link.
func ServeHost(s *api.Service, w http.ResponseWriter, hr *http.Request, at api.Address) {
	r := &request{Request: hr, w: w, service: s}
	err := r.enterHost(at.Sandbox)
	if err == nil {
		host := cmp.Or(maskedHost(r.sandbox.Labels[labelMaskHost], at.Port), hr.Host)
		err = ports.Forward(s, w, hr, ports.Target{Address: at, Caller: r.caller, Host: host})
	}
	if err == nil {
		return
	}
	told := *api.ProblemOf(r.Context(), err)
	switch told.Status = insideStatus(&told, err); {
	case told.Code == client.CodeUnauthenticated:
		told.Status = http.StatusForbidden
		told.Detail = "this port needs a preview link that has not expired, or the sandbox's traffic access token in the header " + trafficHeader
	case errors.Is(err, problem.ErrNoSandbox):
		told.Detail = "The sandbox was not found"
	}
	api.SetProblemHeaders(w.Header(), &told)
	api.WriteJSON(w, told.Status, object{"code": told.Status, "message": told.Detail, "sandboxId": at.Sandbox, "port": at.Port})
}

// enterHost lets in the holder of a sandbox's traffic access token, and anybody if it is public.
func (r *request) enterHost(id string) error {
	info, err := r.service.Engine.Find(r.Context(), id)
	if err != nil {
		return err
	}
	// The other headers and the query are the guest's own business.
	proof := &request{Request: (&http.Request{Header: http.Header{}, URL: new(url.URL)}).WithContext(r.Context()), w: r.w, service: r.service}
	if asker := info.Labels[labelPublic]; asker != "" && r.Header.Get(trafficHeader) == "" {
		if proof.caller, err = r.service.Auth.Delegate(proof.Request, asker, info.Subject, func(api.Caller) error { return nil }); err == nil {
			proof.sandbox = info
			err = proof.wake()
		}
	} else {
		proof.Header.Set(trafficHeader, r.Header.Get(trafficHeader))
		proof.Header.Set("E2b-Sandbox-Id", id)
		err = proof.enterAwake()
	}
	r.caller, r.sandbox = proof.caller, proof.sandbox
	return err
}
