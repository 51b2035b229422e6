package replica

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/memory"
)

type tripKey struct{}

// A trip is a request's way through the local handler. As that handler's
// ResponseWriter it passes all on, unless the request is diverted to another
// replica first: then it keeps the answer, in case forwarding fails.
type trip struct {
	client http.ResponseWriter
	body   *recording

	mu       sync.Mutex
	answered bool    // the client has been sent something
	duplex   bool    // the body may go on beside the answer, at any pace
	to       *holder // set once diverted
	status   int
	header   http.Header
	refusal  bytes.Buffer
}

// Wrap forwards those of handler's requests that Route finds are another replica's.
func (n *Node) Wrap(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(fromPeerKey{}) != nil {
			handler.ServeHTTP(w, r)
			return
		}
		t := &trip{client: w, body: &recording{source: r.Body, account: memory.Of(r.Context()), ended: r.Body == http.NoBody}}
		defer t.body.discard()
		local := r.Clone(context.WithValue(r.Context(), tripKey{}, t))
		local.Body = t.body
		handler.ServeHTTP(t, local)
		if to := t.finish(); to != nil {
			n.forward(t, r, *to)
		}
	})
}

// Forwarded reports whether the local answer to a request is being dropped for
// another replica's, and so should not be logged or counted here.
func Forwarded(ctx context.Context) bool {
	t, _ := ctx.Value(tripKey{}).(*trip)
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.to != nil
}

func (t *trip) stay() { t.body.keepLittle() }

func (t *trip) divert(to holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.answered && t.to == nil && t.body.whole() {
		t.to = &to
	}
}

// finish returns where the request is to go, if anywhere.
func (t *trip) finish() *holder {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.answered = true
	if t.to != nil {
		t.header = t.client.Header().Clone()
		clear(t.client.Header())
	}
	return t.to
}

// passes reports whether the handler's output goes to the client.
func (t *trip) passes(status int, data []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.to == nil {
		t.answered = true
		return true
	}
	if t.status == 0 {
		t.status = status
	}
	t.refusal.Write(data)
	return false
}

// refuse sends the answer that was kept: an error in the door's own form.
func (t *trip) refuse() {
	maps.Copy(t.client.Header(), t.header)
	if t.status == 0 {
		t.status = http.StatusServiceUnavailable
	}
	t.client.WriteHeader(t.status)
	_, _ = t.client.Write(t.refusal.Bytes())
}

func (t *trip) Header() http.Header { return t.client.Header() }

func (t *trip) WriteHeader(status int) {
	if t.passes(status, nil) {
		t.client.WriteHeader(status)
	}
}

func (t *trip) Write(data []byte) (int, error) {
	if t.passes(http.StatusOK, data) {
		return t.client.Write(data)
	}
	return len(data), nil
}

func (t *trip) FlushError() error {
	if t.passes(http.StatusOK, nil) {
		return http.NewResponseController(t.client).Flush()
	}
	return nil
}

func (t *trip) Flush() { _ = t.FlushError() }

func (t *trip) EnableFullDuplex() error {
	t.duplex = true
	return http.NewResponseController(t.client).EnableFullDuplex()
}

// Unwrap lets an http.ResponseController set deadlines.
func (t *trip) Unwrap() http.ResponseWriter { return t.client }
