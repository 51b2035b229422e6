package calls

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A Case is calls that run in order, in one sandbox or as one-shots.
type Case struct {
	Name        string
	State       client.State
	Environment string
	Rollback    bool
	Memory      int64 // the sandbox's, in MiB
	Call        []Call
}

// Connect returns a client that verifies every receipt.
func Connect(t *testing.T, server *testkit.Server) *client.Client {
	keys, err := receipt.ParseKeys(server.PublicKey)
	testkit.Check(t, err)
	c, err := client.New(server.URL, client.Options{Token: server.Token, Keys: keys})
	testkit.Check(t, err)
	return c
}

// Load reads the tables named case in TOML files.
func Load[T any](t *testing.T, paths ...string) (cases []T) {
	for _, path := range paths {
		var file struct{ Case []T }
		meta, err := toml.DecodeFile(path, &file)
		testkit.Check(t, err)
		unknown := slices.DeleteFunc(meta.Undecoded(), func(key toml.Key) bool { return slices.Contains(key, "files") })
		if len(unknown) > 0 || len(file.Case) == 0 {
			t.Fatalf("%s has %d cases, and the unknown keys %v", path, len(file.Case), unknown)
		}
		cases = append(cases, file.Case...)
	}
	return cases
}

// Check runs the calls, fails the test where one is not as expected, and returns their results.
func (c Case) Check(t *testing.T, server *testkit.Server) []*client.Result {
	// On a busy machine a short timeout may end a call before the line that it is meant for.
	timed := slices.ContainsFunc(c.Call, func(one Call) bool { return one.Timeout+one.Limits.TimeoutSeconds > 0 })
	results, faults := c.run(t, server, 1)
	for patience := 4.0; timed && len(faults) > 0 && patience <= 16; patience *= 4 {
		t.Logf("again with longer timeouts, after: %s", strings.Join(faults, "\n"))
		results, faults = c.run(t, server, patience)
	}
	for _, fault := range faults {
		t.Error(fault)
	}
	return results
}

func (c Case) run(t *testing.T, on *testkit.Server, patience float64) (results []*client.Result, faults []string) {
	server, where := Connect(t, on), client.Call{}
	if c.State != "" {
		sandbox, err := server.CreateSandbox(t.Context(), client.SandboxRequest{
			State: c.State, Environment: c.Environment, Rollback: c.Rollback, Limits: client.Limits{MemoryMiB: c.Memory},
		})
		testkit.Check(t, err)
		defer func() { testkit.Check(t, server.DeleteSandbox(t.Context(), sandbox.ID)) }()
		where.Sandbox = sandbox.ID
	}
	for _, one := range c.Call {
		var events transcript
		request := one.Request(t, patience)
		request.Environment = c.Environment
		execution, err := server.Do(t.Context(), request, events.of(one, where))
		if problem := new(client.Problem); one.Refused != "" {
			if !errors.As(err, &problem) || problem.Code != client.CodeInvalidRequest || !strings.Contains(problem.Detail, one.Refused) {
				faults = append(faults, fmt.Sprintf("want a refusal that names %s, got %v", one.Refused, err))
			}
			continue
		}
		if err != nil {
			t.Fatalf("%s\n%v", one.Code, err)
		}
		results = append(results, execution.Result)
		wrong := one.Faults(execution.Result)
		equal(&wrong, "the order of events", events.text.String(), one.Events)
		if len(wrong) > 0 {
			faults = append(faults, fmt.Sprintf("%s\n-> %s\n%s", one.Code, strings.Join(wrong, "\n-> "), Summary(execution.Result)))
		}
	}
	return results, faults
}
