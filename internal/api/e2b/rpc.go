package e2b

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

// This file is the part of the Connect protocol that E2B's clients use: JSON, and streams from the server.

const (
	streamType  = "application/connect+json"
	flagMessage = 0
	flagEnd     = 2
)

// A refusal is an error with one of Connect's codes.
type refusal struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

// Unwrap keeps a guest's refusal from being logged as the server's failure.
func (r *refusal) Unwrap() error { return door.Invalidf("%.500s", r.Message) }

func refusalOf(told *client.Problem, cause error) (*refusal, int) {
	if known, ok := errors.AsType[*refusal](cause); ok {
		if known.Code == "not_found" {
			return known, http.StatusNotFound
		}
		return known, http.StatusBadRequest
	}
	code, status := "internal", insideStatus(told, cause)
	switch status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		code = "invalid_argument"
	case http.StatusUnauthorized:
		code = "unauthenticated"
	case http.StatusForbidden:
		code = "permission_denied"
	case http.StatusNotFound:
		code = "not_found"
	case http.StatusTooManyRequests, http.StatusInsufficientStorage:
		code = "resource_exhausted"
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		code = "unavailable"
	}
	if errors.Is(cause, problem.ErrExists) {
		code, status = "already_exists", http.StatusConflict
	}
	return &refusal{code, insideDetail(told, cause)}, status
}

// rpcError ends a stream with the reason, which a client would not read from an HTTP error.
func rpcError(r *request, told *client.Problem, cause error) {
	refused, status := refusalOf(told, cause)
	if status == http.StatusUnauthorized || status == http.StatusBadGateway || !strings.HasPrefix(r.Header.Get("Content-Type"), streamType) {
		api.WriteJSON(r.w, status, refused)
		return
	}
	r.w.Header().Set("Content-Type", streamType)
	_, _ = r.w.Write(frame(flagEnd, object{"error": refused}))
}

// endStream sends a stream's last frame, or returns the error if it has not begun.
func (r *request) endStream(out *stream, metadata object, err error) error {
	if !out.end() {
		return err
	}
	if errors.Is(err, problem.ErrNoSandbox) && r.wasKilled() {
		panic(http.ErrAbortHandler) // only then does a client ask /health why
	}
	last := object{"metadata": metadata}
	if err != nil {
		last["error"], _ = refusalOf(api.ProblemOf(r.Context(), err), err)
	}
	_, _ = r.w.Write(frame(flagEnd, last))
	return nil
}

func unary[In any](answer func(*request, In) (any, error)) func(*request) error {
	return func(r *request) error {
		var in In
		if err := door.Read(r.Request, door.CodeBody(r.service.Engine.Settings().Bounds), &in); err != nil {
			return err
		}
		out, err := answer(r, in)
		if err != nil {
			return err
		}
		return r.reply(http.StatusOK, out)
	}
}

// readFrame reads the one message of a stream's request.
func (r *request) readFrame(into any) error {
	return api.ReadJSON(r.Request, door.CodeBody(r.service.Engine.Settings().Bounds), func(body []byte) error {
		if len(body) < 5 || body[0] != flagMessage || int(binary.BigEndian.Uint32(body[1:])) != len(body)-5 {
			return door.Invalidf("the request must be one uncompressed message of %s", streamType)
		}
		// Its length may have looked like a quote, and so hidden its values from the count.
		values, _ := memory.OfJSON(body[5:])
		if err := memory.Of(r.Context()).Take(r.Context(), memory.Body, values); err != nil {
			return err
		}
		return door.Decode(body[5:], into)
	})
}

func frame(flag byte, message any) []byte {
	encoded, err := json.Marshal(message)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	return append(binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(encoded))), encoded...)
}
