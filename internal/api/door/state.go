package door

import (
	"cmp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// labelNone marks a sandbox that is only a name for a client to hold: its calls are one-shots.
const labelNone = "door.none"

// NewSandbox asks for a sandbox that keeps what the caller's token allows. By
// default that is variables, which these protocols' clients expect.
func NewSandbox(caller api.Caller, labels map[string]string) engine.NewSandbox {
	state := cmp.Or(caller.State, client.StateMemory)
	if state == client.StateNone {
		state, labels[labelNone] = client.StateFiles, "true"
	}
	return engine.NewSandbox{Request: client.SandboxRequest{State: state}, Labels: labels}
}

// State says what a caller's calls keep in a sandbox. A token's setting holds
// in a sandbox that another of the owner's tokens has made, too.
func State(caller api.Caller, sandbox engine.Sandbox) (client.State, error) {
	switch {
	case caller.State == client.StateNone || sandbox.Labels[labelNone] != "":
		return client.StateNone, nil
	case caller.State == client.StateFiles && sandbox.State == client.StateMemory:
		return "", Invalidf("this token keeps files only, and the sandbox keeps variables: make another sandbox")
	}
	return sandbox.State, nil
}

// NewCall returns a call in a sandbox, or the one-shot that stands for it.
func NewCall(caller api.Caller, sandbox engine.Sandbox, request client.Request) (engine.Call, error) {
	call := engine.Call{Owner: caller.Owner, Sandbox: sandbox.ID, Request: request}
	state, err := State(caller, sandbox)
	if state == client.StateNone {
		call.Sandbox, call.Request.Environment = "", sandbox.Environment
		call.Request.Limits.MemoryMiB = sandbox.Limits.MemoryMiB
	}
	if most := sandbox.Limits.TimeoutSeconds; most > 0 {
		call.Request.Limits.TimeoutSeconds = min(request.Limits.TimeoutSeconds, most)
	}
	return call, err
}
