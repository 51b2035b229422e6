package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// answerType marks what the guest's verbs (e2b.py) say to this door.
const answerType = "application/vnd.sealbox.e2b+json"

// errandSeconds is how long an interpreter has for an errand before it is taken to be stuck.
const errandSeconds = 60

// An answer comes from the guest, and goes no further than to the guest's owner.
type answer struct {
	Count     int
	PID       uint32
	Events    []commandEvent
	Processes []process
	Refusal   *refusal
}

func answerIn(bundle client.Bundle) (said answer, ok bool) {
	err := json.Unmarshal(bundle[answerType], &said)
	return said, err == nil
}

// timeout bounds a cell or a command. Clients name no limit for a cell: they hang up.
func (r *request) timeout() float64 {
	return r.allowed(door.Timeout(r.service.Engine.Settings(), math.Inf(1)))
}

func (r *request) allowed(seconds float64) float64 {
	return min(seconds, r.service.Engine.Settings().Max.TimeoutSeconds, cmp.Or(r.sandbox.Limits.TimeoutSeconds, seconds))
}

// variables returns the sandbox's own, overridden by a call's.
func (r *request) variables(own map[string]string) map[string]string {
	all := labelled(r.sandbox, labelVariable)
	maps.Copy(all, own)
	return all
}

func (r *request) newCall(asked client.Request) (engine.Call, error) {
	asked.InlineFiles, asked.Limits.TimeoutSeconds = new(false), r.timeout()
	return door.NewCall(r.caller, r.sandbox, asked)
}

// errand returns the call of a verb that runs no cell. What it is to run or to
// feed to a command goes in asked, where the policy judges it.
func (r *request) errand(asked client.Request, verb string, args ...string) engine.Call {
	asked.InlineFiles, asked.Limits.TimeoutSeconds = new(false), r.allowed(errandSeconds)
	return engine.Call{Owner: r.caller.Owner, Sandbox: r.sandbox.ID, Request: asked, Verb: "e2b." + verb, VerbArgs: args, Gentle: true}
}

// ask runs an errand. It has a result, if it ran, even with an error.
func (r *request) ask(ctx context.Context, call engine.Call) (answer, *client.Result, error) {
	if r.state != client.StateMemory {
		return answer{}, nil, needsMemory("this")
	}
	res, err := r.service.Engine.Execute(ctx, call)
	if err != nil {
		return answer{}, nil, err
	}
	said, _ := answerIn(res.Value)
	switch {
	case said.Refusal != nil:
		return said, res, said.Refusal
	case res.Status == client.StatusError && res.Error != nil:
		return said, res, &refusal{"internal", res.Error.Name + ": " + res.Error.Message}
	case res.Status == client.StatusExited:
		return said, res, &refusal{"aborted", "the sandbox's interpreter has ended"}
	case res.Status != client.StatusOK:
		return said, res, &refusal{"aborted", door.Stop(res)}
	}
	return said, res, nil
}

func needsMemory(what string) *client.Problem {
	return api.Problemf(client.CodeInvalidRequest, "%s needs a sandbox that keeps its processes, and this token's sandboxes do not", what)
}
