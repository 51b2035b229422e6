// Package client is the Go client of a sealbox server.
//
// It returns a result only if the receipt is signed by a pinned key, covers
// every field of the result, and names the very request that was sent, with a
// nonce that the client chose:
//
//	keys, err := receipt.ParseKeys(pem) // from `sealbox key public`
//	c, err := client.New("http://127.0.0.1:8080", client.Options{Token: token, Keys: keys})
//	run, err := c.Run(ctx, client.Request{Code: "print(1+1)"})
//
// What the code did, failing included, is in the result's Status. An error is a
// *Problem from the server, wraps ErrUnverified, or is the transport's.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// ErrUnverified is wrapped by the error for a reply that failed verification.
var ErrUnverified = errors.New("the reply cannot be trusted")

// Options set up a Client.
type Options struct {
	Token   string
	Subject string        // the end user for whom the client acts, if any
	Keys    []receipt.Key // the server's public keys, got by a way that you trust
	HTTP    *http.Client  // nil means one with the default transport
}

// A Client talks to one server. It is safe for concurrent use.
type Client struct {
	base    string
	options Options
}

// New returns a client of the server at a URL such as http://127.0.0.1:8080.
func New(server string, options Options) (*Client, error) {
	u, err := url.Parse(server)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the server's address must be a URL such as http://127.0.0.1:8080")
	}
	if len(options.Keys) == 0 {
		return nil, errors.New("no key is pinned: pass the output of `sealbox key public`")
	}
	if options.HTTP == nil {
		// Following a redirect would hand the code to whoever it names.
		options.HTTP = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	}
	return &Client{strings.TrimRight(server, "/") + "/api/v1", options}, nil
}

// WithSubject returns a client that acts for another end user.
func (c *Client) WithSubject(subject string) *Client {
	other := *c
	other.options.Subject = subject
	return &other
}

// send returns a response of status 2xx, whose body the caller closes.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	resp, err := c.request(ctx, method, c.base+path, header, body)
	if err == nil && resp.StatusCode/100 != 2 {
		defer resp.Body.Close()
		return nil, problemOf(resp)
	}
	return resp, err
}

// request sends one with the client's credentials.
func (c *Client) request(ctx context.Context, method, address string, header http.Header, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, body)
	if err != nil {
		return nil, err
	}
	if header != nil {
		req.Header = header
	}
	if c.options.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.options.Token)
	}
	if c.options.Subject != "" {
		req.Header.Set(HeaderSubject, c.options.Subject)
	}
	return c.options.HTTP.Do(req)
}

func problemOf(resp *http.Response) *Problem {
	var p Problem
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&p) != nil || p.Code == "" {
		p = Problem{Title: "the answer, HTTP " + resp.Status + ", is not from a sealbox server", Code: CodeUnavailable}
	}
	p.Status = resp.StatusCode
	if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		p.RetryAfter = time.Duration(seconds) * time.Second
	}
	return &p
}

func jsonHeader() http.Header { return http.Header{"Content-Type": {"application/json"}} }

// exchange sends in, unless it is nil, and returns the answer.
func exchange[Out any](ctx context.Context, c *Client, method, path string, in any) (*Out, error) {
	var header http.Header
	var body io.Reader
	if in != nil {
		encoded, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		header, body = jsonHeader(), bytes.NewReader(encoded)
	}
	resp, err := c.send(ctx, method, path, header, body)
	if err != nil {
		return nil, err
	}
	return decode[Out](resp)
}

func decode[Out any](resp *http.Response) (*Out, error) {
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	var out Out
	if err == nil {
		err = json.Unmarshal(data, &out)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the server's answer: %w", err)
	}
	return &out, nil
}

func (c *Client) do(ctx context.Context, method, path string) error {
	return c.deliver(ctx, method, path, nil, nil)
}

// deliver sends a request whose answer says nothing.
func (c *Client) deliver(ctx context.Context, method, path string, header http.Header, body io.Reader) error {
	resp, err := c.send(ctx, method, path, header, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func unverified(err error) error { return fmt.Errorf("%w: %w", ErrUnverified, err) }

// Environments lists the server's environments.
func (c *Client) Environments(ctx context.Context) ([]Environment, error) {
	list, err := exchange[EnvironmentList](ctx, c, http.MethodGet, "/environments", nil)
	if err != nil {
		return nil, err
	}
	return list.Environments, nil
}

// Keys lists the keys that the server says it has. It does not pin them.
func (c *Client) Keys(ctx context.Context) ([]KeyInfo, error) {
	list, err := exchange[KeyList](ctx, c, http.MethodGet, "/keys", nil)
	if err != nil {
		return nil, err
	}
	return list.Keys, nil
}
