// Package problem gives the server's errors the codes and words that callers see.
package problem

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// What doors must tell apart within one problem code. Test with errors.Is.
var (
	ErrNoSandbox     = errors.New("no such sandbox")                 // not_found
	ErrNoSnapshot    = errors.New("no such snapshot")                // not_found
	ErrNoFile        = errors.New("no such file")                    // not_found
	ErrExists        = errors.New("the path is taken")               // conflict
	ErrWorkspaceFull = errors.New("the workspace is full")           // too_large
	ErrDiskFull      = errors.New("the server's disk is full")       // unavailable
	ErrDraining      = errors.New("the server is shutting down")     // unavailable
	ErrMoved         = errors.New("the sandbox has changed servers") // unavailable
)

// Error is the type of every error that the engine returns.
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

// Of returns what a caller may be told of any error.
func Of(err error) *client.Problem {
	if known, ok := errors.AsType[*client.Problem](err); ok {
		return known
	}
	return Explain(err).Problem
}

// New returns an error with any status and code. The functions below are for the usual ones.
func New(status int, code string, cause error, format string, args ...any) *Error {
	p := &client.Problem{Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
	if code == client.CodeBusy || code == client.CodeUnavailable {
		p.RetryAfter = time.Second
	}
	return &Error{p, cause}
}

func Invalid(format string, args ...any) *Error {
	return New(http.StatusBadRequest, client.CodeInvalidRequest, nil, format, args...)
}

func NotFound(cause error, format string, args ...any) *Error {
	return New(http.StatusNotFound, client.CodeNotFound, cause, format, args...)
}

func Conflict(cause error, format string, args ...any) *Error {
	return New(http.StatusConflict, client.CodeConflict, cause, format, args...)
}

func TooLarge(cause error, format string, args ...any) *Error {
	return New(http.StatusRequestEntityTooLarge, client.CodeTooLarge, cause, format, args...)
}

func Busy(format string, args ...any) *Error {
	return New(http.StatusTooManyRequests, client.CodeBusy, nil, format, args...)
}

func Unavailable(cause error, detail string) *Error {
	return New(http.StatusServiceUnavailable, client.CodeUnavailable, cause, "%s", detail)
}

// NoSandbox is the same for one that never was, has ended, or is another's.
func NoSandbox() *Error {
	return NotFound(ErrNoSandbox, "there is no such sandbox: it may have expired")
}

// Explain gives an error from below its problem code.
func Explain(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	switch {
	case errors.Is(err, box.ErrViolation):
		return New(http.StatusBadGateway, client.CodeChannelViolation, err, "the channel to the box was violated, so the box was destroyed")
	case errors.Is(err, box.ErrNoSpace):
		return TooLarge(ErrWorkspaceFull, "the files do not fit in the workspace: delete some, or raise limits.workspace_mib or limits.workspace_entries")
	case errors.Is(err, box.ErrBadPath): // the engine sends only clean paths
		return Conflict(nil, "a process in the sandbox keeps changing a path that the call must write, so nothing was run")
	case errors.Is(err, box.ErrDead), errors.Is(err, box.ErrFailed):
		return Unavailable(err, "the box failed during the call")
	case errors.Is(err, store.ErrFull), errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return Unavailable(fmt.Errorf("%w: %w", ErrDiskFull, err), "the server's disk is full, so nothing was stored")
	case errors.Is(err, store.ErrUnavailable):
		return Unavailable(err, "the server's database did not answer")
	case errors.Is(err, memory.ErrBusy):
		return Busy("%v", memory.ErrBusy)
	case errors.Is(err, memory.ErrTooLarge):
		return TooLarge(nil, "%v", memory.ErrTooLarge)
	case errors.Is(err, ErrNoSandbox):
		return NoSandbox()
	case errors.Is(err, ErrNoSnapshot):
		return NotFound(err, "there is no such snapshot")
	case errors.Is(err, ErrDraining), errors.Is(err, ErrMoved):
		return Unavailable(err, err.Error())
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return Unavailable(err, "the request was cancelled before it could be done")
	}
	return Unavailable(err, "the server could not do it")
}

// Wrap is Explain for an error that may be nil.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return Explain(err)
}
