package engine

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// What doors must tell apart within one problem code. Test with errors.Is.
var (
	ErrNoSandbox     = errors.New("no such sandbox")                 // not_found
	ErrNoFile        = errors.New("no such file")                    // not_found
	ErrNoEnvironment = errors.New("no such environment")             // invalid_request
	ErrExists        = errors.New("the path is taken")               // conflict
	ErrIsFolder      = errors.New("the path is a folder")            // conflict
	ErrNotFolder     = errors.New("the path is not a folder")        // conflict
	ErrWorkspaceFull = errors.New("the workspace is full")           // too_large
	ErrDiskFull      = errors.New("the server's disk is full")       // unavailable
	ErrDraining      = errors.New("the server is shutting down")     // unavailable
	errMoved         = errors.New("the sandbox has changed servers") // unavailable
)

// Error is the type of every error that an engine's operations return.
// errors.As also finds its *client.Problem.
type Error struct {
	// Problem is for the caller.
	Problem *client.Problem
	// Cause may name the server's files and hosts, so it is for the operator.
	Cause error
}

func (e *Error) Error() string {
	if e.Problem.Status >= http.StatusInternalServerError && e.Cause != nil && e.Cause.Error() != e.Problem.Detail {
		return e.Problem.Detail + ": " + e.Cause.Error()
	}
	return e.Problem.Detail
}

func (e *Error) Unwrap() []error {
	if e.Cause == nil {
		return []error{e.Problem}
	}
	return []error{e.Problem, e.Cause}
}

// ProblemOf returns what a caller may be told of any error.
func ProblemOf(err error) *client.Problem {
	if problem, ok := errors.AsType[*client.Problem](err); ok {
		return problem
	}
	return explain(err).Problem
}

func problem(status int, code string, cause error, format string, args ...any) *Error {
	p := &client.Problem{Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
	if code == client.CodeBusy || code == client.CodeUnavailable {
		p.RetryAfter = time.Second
	}
	return &Error{p, cause}
}

func invalid(format string, args ...any) *Error {
	return problem(http.StatusBadRequest, client.CodeInvalidRequest, nil, format, args...)
}

func notFound(cause error, format string, args ...any) *Error {
	return problem(http.StatusNotFound, client.CodeNotFound, cause, format, args...)
}

func conflict(cause error, format string, args ...any) *Error {
	return problem(http.StatusConflict, client.CodeConflict, cause, format, args...)
}

func tooLarge(cause error, format string, args ...any) *Error {
	return problem(http.StatusRequestEntityTooLarge, client.CodeTooLarge, cause, format, args...)
}

func busy(format string, args ...any) *Error {
	return problem(http.StatusTooManyRequests, client.CodeBusy, nil, format, args...)
}

func unavailable(cause error, detail string) *Error {
	return problem(http.StatusServiceUnavailable, client.CodeUnavailable, cause, "%s", detail)
}

// noSandbox is the same for one that never was, has ended, or is another's.
func noSandbox() *Error {
	return notFound(ErrNoSandbox, "there is no such sandbox: it may have expired")
}

// explain gives an error from below its problem code.
func explain(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	switch {
	case errors.Is(err, box.ErrViolation):
		return problem(http.StatusBadGateway, client.CodeChannelViolation, err, "the channel to the box was violated, so the box was destroyed")
	case errors.Is(err, box.ErrNoSpace):
		return tooLarge(ErrWorkspaceFull, "the files do not fit in the workspace: delete some, or raise limits.workspace_mib")
	case errors.Is(err, box.ErrBadPath): // the engine sends only clean paths
		return conflict(nil, "a process in the sandbox keeps changing a path that the call must write, so nothing was run")
	case errors.Is(err, box.ErrDead), errors.Is(err, box.ErrFailed):
		return unavailable(err, "the box failed during the call")
	case errors.Is(err, store.ErrFull), errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return unavailable(fmt.Errorf("%w: %w", ErrDiskFull, err), "the server's disk is full, so nothing was stored")
	case errors.Is(err, store.ErrUnavailable):
		return unavailable(err, "the server's database did not answer")
	case errors.Is(err, ErrNoSandbox):
		return noSandbox()
	case errors.Is(err, ErrDraining), errors.Is(err, errMoved):
		return unavailable(err, err.Error())
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return unavailable(err, "the request was cancelled before it could be done")
	}
	return unavailable(err, "the server could not do it")
}

// explained is explain for an error that may be nil.
func explained(err error) error {
	if err == nil {
		return nil
	}
	return explain(err)
}
