package api

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/sealbox-dev/sealbox/client"
)

// ReadBody returns a request's body, or a problem if it is longer than limit,
// too slow or cut short. A declared length past the limit is refused unread.
func ReadBody(r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	var body bytes.Buffer
	body.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
	if _, err := body.ReadFrom(io.LimitReader(Body(r), limit+1)); err != nil {
		return nil, err
	}
	if int64(body.Len()) > limit {
		return nil, tooLarge(limit)
	}
	return body.Bytes(), nil
}

func tooLarge(limit int64) error {
	return Problemf(client.CodeTooLarge, "the request's body is longer than %d bytes", limit)
}

// Body returns a request's body as a stream whose errors are problems.
func Body(r *http.Request) io.Reader { return blamed{r.Body} }

// blamed puts a failed read down to the client.
type blamed struct{ io.Reader }

func (b blamed) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	if problem, ok := errors.AsType[*client.Problem](err); ok {
		return n, problem
	}
	return n, Problemf(client.CodeInvalidRequest, "the request's body did not arrive whole: %v", err)
}
