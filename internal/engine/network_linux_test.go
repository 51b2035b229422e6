package engine_test

import (
	"bytes"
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

func TestAHeaderIsNamedToThePolicyAndInTheReceipt(t *testing.T) {
	rules := testkit.Must(policy.Parse("policy.toml", []byte("version = 1\n[rules.keyed]\ndeny = '\"X-Key@api.test\" in secrets && code == \"2\"'")))
	r := own(t, allowOneHost, func(c *engine.Config) {
		c.Policy = rules
		testkit.Check(t, c.Store.UseKey(t.Context(), make([]byte, 32)))
	})
	made := testkit.Must(r.CreateSandbox(t.Context(), ann, engine.NewSandbox{
		Request: client.SandboxRequest{Network: oneHost}, Headers: []egress.Secret{{Host: "api.test", Header: "X-Key", Value: "hidden"}},
	}))
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: made.ID, Request: client.Request{Code: "2"}})), client.CodePolicyDenied, "keyed")
	result, err := r.Execute(t.Context(), engine.Call{Principal: ann, Sandbox: made.ID})
	if testkit.Check(t, err); !bytes.Contains(result.Receipt.Payload, []byte(`"secrets":["X-Key@api.test"]`)) {
		t.Errorf("the receipt is %s", result.Receipt.Payload)
	}
}

// plainPod says that its sandboxes have no network namespace.
type plainPod struct{ box.Backend }

func (plainPod) Shape() box.Shape { return box.Shape{Capacity: 1, NoNetwork: true} }

func TestAPlainPodRefusesANetworkByName(t *testing.T) {
	r := own(t, allowOneHost, func(c *engine.Config) { c.Backend = &watched{Backend: plainPod{c.Backend}} })
	r.refused(second(r.try(t.Context(), engine.Call{Request: client.Request{Network: oneHost}})), client.CodeInvalidRequest, "network namespace")
	r.refused(second(r.CreateSandbox(t.Context(), ann, engine.NewSandbox{Request: client.SandboxRequest{Network: oneHost}})), client.CodeInvalidRequest, "network namespace")
}
