package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// HeaderPort marks a reply as a guest's, from that port. sealbox's own never have it.
const HeaderPort = "Sealbox-Port"

// PreviewRequest asks for a link to a port.
type PreviewRequest struct {
	Port       int   `json:"port"`
	TTLSeconds int64 `json:"ttl_seconds,omitempty"` // an hour unless given
}

// A Preview is a link that lets a browser reach one port of a sandbox. Whoever has it gets in.
type Preview struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

// CreatePreview makes a link. It ends sooner if the sandbox does, or the client's token is revoked.
func (c *Client) CreatePreview(ctx context.Context, sandbox string, req PreviewRequest) (*Preview, error) {
	return exchange[Preview](ctx, c, http.MethodPost, sandboxPath(sandbox)+"/previews", req)
}

// PortURL returns where the API serves a path, with any query, of a port in a sandbox. A request needs the token.
func (c *Client) PortURL(sandbox string, port int, path string) string {
	return c.base + sandboxPath(sandbox) + "/ports/" + strconv.Itoa(port) + "/" + strings.TrimPrefix(path, "/")
}

// Fetch sends a request to a port in a sandbox. header and body may be nil. It returns the
// guest's reply whatever the status, and the caller closes its body. No receipt covers it.
func (c *Client) Fetch(ctx context.Context, sandbox string, port int, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	resp, err := c.request(ctx, method, c.PortURL(sandbox, port, path), header.Clone(), body)
	if err == nil && resp.Header.Get(HeaderPort) == "" {
		defer resp.Body.Close()
		return nil, problemOf(resp)
	}
	return resp, err
}
