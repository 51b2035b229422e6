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
	return testkit.SharedServer(t, testkit.ServerOptions{Backend: os.Getenv("SEALBOX_TEST_BACKEND")})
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
