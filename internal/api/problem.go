package api

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// CodeMethodNotAllowed is for a known path with a method that it does not take.
const CodeMethodNotAllowed = "method_not_allowed"

// Statuses returns the HTTP status of each code that a problem can have.
func Statuses() map[string]int {
	return map[string]int{
		client.CodeInvalidRequest:   http.StatusBadRequest,
		client.CodeUnauthenticated:  http.StatusUnauthorized,
		client.CodePolicyDenied:     http.StatusForbidden,
		client.CodeNotFound:         http.StatusNotFound,
		CodeMethodNotAllowed:        http.StatusMethodNotAllowed,
		client.CodeConflict:         http.StatusConflict,
		client.CodeTooLarge:         http.StatusRequestEntityTooLarge,
		client.CodeBusy:             http.StatusTooManyRequests,
		client.CodeChannelViolation: http.StatusBadGateway,
		client.CodePortUnreachable:  http.StatusBadGateway,
		client.CodeUnavailable:      http.StatusServiceUnavailable,
	}
}

// Problemf makes a problem with one of the client package's codes.
func Problemf(code, format string, args ...any) *client.Problem {
	status := Statuses()[code]
	return &client.Problem{Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

// ProblemOf returns what a caller may be told of any error, for a door to put
// in its own form. The request's log line gets the whole cause.
func ProblemOf(ctx context.Context, err error) *client.Problem {
	problem, known := errors.AsType[*client.Problem](err)
	switch {
	case known:
	case errors.Is(err, memory.ErrBusy):
		problem = Problemf(client.CodeBusy, "%v", err)
	case errors.Is(err, memory.ErrTooLarge):
		problem = Problemf(client.CodeTooLarge, "%v", err)
	case errors.Is(err, store.ErrNotFound):
		problem = Problemf(client.CodeNotFound, "there is no such thing")
	case errors.Is(err, store.ErrInvalid):
		problem = Problemf(client.CodeInvalidRequest, "%v", err)
	case errors.Is(err, store.ErrFull):
		problem = Problemf(client.CodeUnavailable, "the server's disk is full")
	case errors.Is(err, store.ErrUnavailable):
		problem = Problemf(client.CodeUnavailable, "the server's database is unavailable: try again")
	case ctx.Err() != nil:
		problem = Problemf(client.CodeUnavailable, "the request was cancelled")
	default:
		problem = Problemf(client.CodeUnavailable, "the server failed: its log has the cause")
	}
	if visit := VisitOf(ctx); visit.Problem == nil {
		visit.Problem, visit.Cause = problem, err
	}
	return problem
}

// SetProblemHeaders sets the headers that go with a problem in any protocol.
func SetProblemHeaders(header http.Header, problem *client.Problem) {
	switch problem.Status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", `Bearer realm="sealbox"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		header.Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(problem.RetryAfter.Seconds())))))
	}
}

// WriteProblem answers a request with an error, as RFC 9457 has it.
func WriteProblem(w http.ResponseWriter, r *http.Request, err error) {
	problem := ProblemOf(r.Context(), err)
	SetProblemHeaders(w.Header(), problem)
	write(w, problem.Status, "application/problem+json", problem)
}
