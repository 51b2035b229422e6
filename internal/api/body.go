package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/usertext"
)

const (
	// smallBody is what any request may have in memory without waiting its turn.
	smallBody = 1 << 20
	// tenantBodies is how many bytes of larger bodies one tenant's requests hold at once.
	tenantBodies = 512 << 20
	// maxValues bounds a JSON body's members and items, each of which takes many
	// times its own length once decoded.
	maxValues = 500_000
)

var bodyRoom sync.Map // tenant → *semaphore.Weighted

// ReadBody returns a request's body, or a problem if it is longer than limit,
// too slow or cut short. A declared length past the limit is refused unread. A
// large body waits while its tenant's other requests hold too much memory.
func ReadBody(r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	var body bytes.Buffer
	source := io.LimitReader(Body(r), limit+1)
	body.Grow(int(min(max(r.ContentLength, 0), smallBody)) + bytes.MinRead)
	_, err := body.ReadFrom(io.LimitReader(source, smallBody))
	if err == nil && body.Len() == smallBody {
		err = readRest(r, &body, source, limit)
	}
	if err == nil && int64(body.Len()) > limit {
		err = tooLarge(limit)
	}
	if err != nil {
		return nil, err
	}
	return body.Bytes(), nil
}

func readRest(r *http.Request, body *bytes.Buffer, source io.Reader, limit int64) error {
	ctx, size := r.Context(), r.ContentLength
	if size < 0 {
		size = limit
	}
	shared, _ := bodyRoom.LoadOrStore(VisitOf(ctx).Caller.Tenant, semaphore.NewWeighted(tenantBodies))
	room, taken := shared.(*semaphore.Weighted), min(size, tenantBodies)
	if err := room.Acquire(ctx, taken); err != nil {
		return err
	}
	body.Grow(max(int(r.ContentLength)-body.Len(), 0) + bytes.MinRead)
	_, err := body.ReadFrom(source)
	held := min(int64(body.Len()), taken)
	room.Release(taken - held)
	context.AfterFunc(ctx, func() { room.Release(held) }) // net/http ends ctx with the request
	return err
}

// ReadJSON is ReadBody for a body that is to be decoded as JSON.
func ReadJSON(r *http.Request, limit int64) ([]byte, error) {
	body, err := ReadBody(r, limit)
	if body = usertext.Decode(body); len(body) > maxValues && countValues(body) > maxValues {
		return nil, Problemf(client.CodeTooLarge, "the request's body has more than %d fields and items", maxValues)
	}
	return body, err
}

// countValues counts the commas outside strings.
func countValues(text []byte) (count int) {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case ',':
			count++
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		}
	}
	return count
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
