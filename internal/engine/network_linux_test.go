package engine_test

import (
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

var oneHost = client.Network{Allow: []string{"API.test"}}

func allowOneHost(c *engine.Config) { c.Egress.Allow = egress.Rules{{Host: "api.test"}} }

func TestThePolicySeesTheWayOut(t *testing.T) {
	rules := testkit.Must(policy.Parse("policy.toml", []byte("version = 1\n[rules.closed]\ndeny = '\"api.test\" in allow'")))
	r := own(t, allowOneHost, func(c *engine.Config) { c.Policy = rules })
	made := testkit.Must(r.CreateSandbox(t.Context(), ann, engine.NewSandbox{Request: client.SandboxRequest{Network: oneHost}}))
	r.refused(second(r.try(t.Context(), engine.Call{Request: client.Request{Network: oneHost}})), client.CodePolicyDenied, "closed")
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: made.ID})), client.CodePolicyDenied, "closed")
}

// plainPod says that its sandboxes have no network namespace.
type plainPod struct{ box.Backend }

func (plainPod) Shape() box.Shape { return box.Shape{Capacity: 1, NoNetwork: true} }

func TestAPlainPodRefusesANetworkByName(t *testing.T) {
	r := own(t, allowOneHost, func(c *engine.Config) { c.Backend = &watched{Backend: plainPod{c.Backend}} })
	r.refused(second(r.try(t.Context(), engine.Call{Request: client.Request{Network: oneHost}})), client.CodeInvalidRequest, "network namespace")
	r.refused(second(r.CreateSandbox(t.Context(), ann, engine.NewSandbox{Request: client.SandboxRequest{Network: oneHost}})), client.CodeInvalidRequest, "network namespace")
}
