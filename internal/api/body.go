package api

import (
	"errors"
	"io"
	"net/http"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/usertext"
)

const (
	// firstRead is the memory that a body is given before any of it has come.
	firstRead = 8 << 10
	// maxValues bounds a JSON body's members and items.
	maxValues = 500_000
)

// ReadBody returns a request's body, or a problem if it is longer than limit, too
// slow or cut short. A declared length past the limit is refused unread. Memory
// is taken as the bytes come, whatever was declared: the account is left holding cap(body).
func ReadBody(r *http.Request, limit int64) (body []byte, err error) {
	most := limit + 1 // to see the end, or that there is more
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	} else if r.ContentLength >= 0 {
		most = r.ContentLength + 1
	}
	account, source := memory.Of(r.Context()), Body(r)
	for err == nil && int64(len(body)) < most {
		if len(body) == cap(body) {
			size := min(max(4*int64(len(body)), firstRead), most)
			if err := account.Take(r.Context(), memory.Body, size-int64(len(body))); err != nil {
				return nil, ProblemOf(r.Context(), err)
			}
			body = append(make([]byte, 0, size), body...)
		}
		var n int
		n, err = source.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
	}
	switch {
	case int64(len(body)) == most:
		return nil, tooLarge(limit)
	case !errors.Is(err, io.EOF):
		return nil, err
	}
	return body, nil
}

// ReadJSON passes decode a request's body of at most limit bytes, which it must not
// keep. What that decodes to is charged to the request until its end.
func ReadJSON(r *http.Request, limit int64, decode func(body []byte) error) error {
	body, err := ReadBody(r, limit)
	if err != nil {
		return err
	}
	ctx, account := r.Context(), memory.Of(r.Context())
	defer account.Release(int64(cap(body)))
	if err := account.Take(ctx, memory.Body, memory.OfText(body)); err != nil {
		return ProblemOf(ctx, err)
	}
	body = usertext.Decode(body)
	values, commas := memory.OfJSON(body)
	if commas > maxValues {
		return Problemf(client.CodeTooLarge, "the request's body has more than %d fields and items", maxValues)
	}
	if err := account.Take(ctx, memory.Body, values); err != nil {
		return ProblemOf(ctx, err)
	}
	return decode(body)
}

func tooLarge(limit int64) error {
	return Problemf(client.CodeTooLarge, "the request's body is longer than %d bytes", limit)
}

// Body returns a request's body as a stream whose errors are problems.
func Body(r *http.Request) io.Reader { return clientBody{r.Body} }

// clientBody reports a failed read as the client's fault.
type clientBody struct{ io.Reader }

func (b clientBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	if problem, ok := errors.AsType[*client.Problem](err); ok {
		return n, problem
	}
	return n, Problemf(client.CodeInvalidRequest, "the request's body did not arrive whole: %v", err)
}
