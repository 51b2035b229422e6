// Package grading_test judges solutions, honest and not, on a real server.
package grading_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func shared(t *testing.T) *testkit.Server {
	backend := os.Getenv("SEALBOX_TEST_BACKEND")
	return testkit.SharedServer(t, testkit.ServerOptions{Backend: backend}, func(s *testkit.Server) {
		if backend != "gvisor" {
			awaitStandardModules(t, s)
		}
	})
}

// isPreloaded prints whether its zygote has imported modules for it. It avoids the words that would get it the bare one.
const isPreloaded = "import sys, json\nprint('_sealbox.libraries' in vars(sys)['modules'])"

// awaitStandardModules waits for the zygote that has them, which the first grading sets loading.
func awaitStandardModules(t *testing.T, s *testkit.Server) {
	testkit.Eventually(t, func() error {
		if grade(t, s, client.GradeRequest{Code: isPreloaded, Cases: []client.Case{{Stdout: "True"}}}).Passed == 0 {
			return errors.New("no standard module is preloaded")
		}
		return nil
	})
}

func keysOf(s *testkit.Server) []receipt.Key { return testkit.Must(receipt.ParseKeys(s.PublicKey)) }

func clientOf(s *testkit.Server) *client.Client {
	return testkit.Must(client.New(s.URL, client.Options{Token: s.Token, Keys: keysOf(s)}))
}

func grade(t *testing.T, s *testkit.Server, request client.GradeRequest) *client.VerifiedGrading {
	t.Helper()
	got, err := clientOf(s).Grade(t.Context(), request)
	testkit.Check(t, err)
	return got
}

func refusal(t *testing.T, s *testkit.Server, request client.GradeRequest, code, detail string) *client.Problem {
	t.Helper()
	_, err := clientOf(s).Grade(t.Context(), request)
	problem, ok := errors.AsType[*client.Problem](err)
	if !ok || problem.Code != code || !strings.Contains(problem.Detail, detail) {
		t.Fatalf("got %v, want %s with %q", err, code, detail)
	}
	return problem
}

var addition = client.GradeRequest{Code: "def add(a, b): return a + b", Tests: "assert add(1, 2) == 3", Names: []string{"add"}}
