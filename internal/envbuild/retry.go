//go:build linux

package envbuild

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	maxAttempts = 6
	firstPause  = 500 * time.Millisecond // doubles with each attempt
	maxPause    = 2 * time.Minute        // a server that asks for more is given up on
	stallTime   = 2 * time.Minute
)

var errStalled = fmt.Errorf("no data for %s", stallTime)

// A retrier is a transport that repeats a request after a passing failure, also
// one in the middle of the answer.
type retrier struct {
	say   func(format string, args ...any)
	sleep func(context.Context, time.Duration) error
	next  http.RoundTripper
}

func (b *builder) retrying(next http.RoundTripper) http.RoundTripper {
	return &retrier{b.say, sleep, next}
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (r *retrier) RoundTrip(request *http.Request) (*http.Response, error) {
	d := &download{retrier: r, request: request, passed: sha256.New()}
	response, err := d.open()
	if err != nil {
		return nil, err
	}
	d.status, d.body, response.Body = response.StatusCode, response.Body, d
	return response, nil
}

// A download is the body of one answer, over as many attempts as it takes.
type download struct {
	*retrier
	request  *http.Request
	attempts int

	status int
	body   io.ReadCloser
	length int64     // of what the reader has been given
	passed hash.Hash // of the same
}

// open returns the first outcome that is not worth another attempt.
func (d *download) open() (*http.Response, error) {
	for {
		d.attempts++
		response, err := attempt(d.next, d.request)
		switch {
		case err != nil && isTransient(err) && d.wait(err.Error(), 0):
		case err == nil && isTransientStatus(response.StatusCode) && d.wait(fmt.Sprint("status ", response.StatusCode), retryAfter(response)):
			_ = response.Body.Close()
		default:
			return response, err
		}
	}
}

// wait pauses before another attempt, and reports whether to make one.
func (d *download) wait(reason string, asked time.Duration) bool {
	ctx, pause := d.request.Context(), max(asked, firstPause<<(d.attempts-1))
	if d.attempts >= maxAttempts || pause > maxPause || ctx.Err() != nil {
		return false
	}
	d.say("  %s: %s; trying again in %s", d.request.URL.Host, reason, pause.Round(time.Second/10))
	return d.sleep(ctx, pause) == nil
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	d.length += int64(n)
	d.passed.Write(p[:n])
	// Whatever breaks an answer that has begun is the connection's fault.
	for err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, errChanged) && d.wait(err.Error(), 0) {
		err = d.resume()
	}
	return n, err
}

var errChanged = errors.New("the answer broke off, and was another when asked for again")

// resume asks again, and skips what the reader has had if that is still the same.
func (d *download) resume() error {
	_ = d.body.Close()
	response, err := d.open()
	if err != nil {
		return err
	}
	d.body = response.Body
	if response.StatusCode != d.status {
		return fmt.Errorf("%w: status %d", errChanged, response.StatusCode)
	}
	skipped := sha256.New()
	if _, err := io.Copy(skipped, io.LimitReader(d.body, d.length)); err != nil {
		return err
	}
	if !bytes.Equal(skipped.Sum(nil), d.passed.Sum(nil)) {
		return errChanged
	}
	return nil
}

func (d *download) Close() error { return d.body.Close() }

// attempt sends a request once, and gives up on a server that falls silent.
func attempt(transport http.RoundTripper, request *http.Request) (response *http.Response, err error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	watched := &watchedBody{cancel: cancel, stall: time.AfterFunc(stallTime, func() { cancel(errStalled) })}
	defer watched.stall.Stop()
	request = request.Clone(ctx)
	if request.GetBody != nil {
		request.Body, err = request.GetBody()
	}
	if err == nil {
		response, err = transport.RoundTrip(request)
	}
	if err != nil {
		cancel(nil)
		return nil, err
	}
	watched.body, response.Body = response.Body, watched
	return response, nil
}

type watchedBody struct {
	body   io.ReadCloser
	cancel context.CancelCauseFunc
	stall  *time.Timer
}

func (w *watchedBody) Read(p []byte) (int, error) {
	w.stall.Reset(stallTime)
	defer w.stall.Stop()
	return w.body.Read(p)
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}

// isTransient is false for what would only happen again, such as an unknown host or a bad certificate.
func isTransient(err error) bool {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsNotFound
	}
	_, broken := errors.AsType[*net.OpError](err)
	timeout, ok := errors.AsType[net.Error](err)
	return broken || ok && timeout.Timeout() || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errStalled)
}

func isTransientStatus(status int) bool {
	const firstCDN, lastCDN = 520, 524 // a CDN cannot reach its origin
	return status >= firstCDN && status <= lastCDN || slices.Contains([]int{
		http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}, status)
}

func retryAfter(response *http.Response) time.Duration {
	text := response.Header.Get("Retry-After")
	if date, err := http.ParseTime(text); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(text, 10, 32) // zero if it is no number, and the greatest if it is too large
	return time.Duration(seconds) * time.Second
}
