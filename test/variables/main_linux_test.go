// Package variables_test holds cells whose variables are saved to the results
// that a notebook gives, and to the rules for when those variables load.
package variables_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func connect(t *testing.T, server *testkit.Server) *client.Client {
	keys := testkit.Must(receipt.ParseKeys(server.PublicKey))
	return testkit.Must(client.New(server.URL, client.Options{Token: server.Token, Keys: keys}))
}

// bare returns a client of a server that preloads nothing.
func bare(t *testing.T, backend, python string) *client.Client {
	return connect(t, testkit.SharedServer(t, testkit.ServerOptions{Backend: backend, Python: python, Args: []string{"--preload", "none"}}))
}

// preloading returns a client of a server with the data packages, once its second zygote is warm.
func preloading(t *testing.T) *client.Client {
	const code = "# import numpy\nprint('_sealbox.libraries' in __import__('sys').__dict__['modules'])"
	return connect(t, testkit.SharedServer(t, testkit.ServerOptions{Backend: "namespaces", Python: testkit.DataPython(t)}, func(s *testkit.Server) {
		testkit.Eventually(t, func() error {
			result, err := connect(t, s).Run(t.Context(), client.Request{Code: code})
			if err == nil && result.Stdout != "True\n" {
				err = fmt.Errorf("nothing is preloaded: %s", result.JSON)
			}
			return err
		})
	}))
}

// A runner runs cells in one sandbox.
type runner = func(client.Request) *client.Execution

// open returns a new sandbox's id, and its runner.
func open(t *testing.T, c *client.Client, request client.SandboxRequest) (string, runner) {
	sandbox, err := c.CreateSandbox(t.Context(), request)
	testkit.Check(t, err)
	t.Cleanup(func() { _ = c.DeleteSandbox(context.WithoutCancel(t.Context()), sandbox.ID) })
	return sandbox.ID, runIn(t, c, sandbox.ID)
}

func runIn(t *testing.T, c *client.Client, sandbox string) runner {
	return func(cell client.Request) *client.Execution {
		t.Helper()
		cell.Limits.TimeoutSeconds = 120
		result, err := c.RunIn(t.Context(), sandbox, cell)
		if err != nil {
			t.Fatalf("%s\n%v", cell.Code, err)
		}
		return result
	}
}
