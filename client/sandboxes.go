package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"
)

func sandboxPath(id string) string { return "/sandboxes/" + url.PathEscape(id) }

// CreateSandbox makes a sandbox that is kept between calls.
func (c *Client) CreateSandbox(ctx context.Context, req SandboxRequest) (*Sandbox, error) {
	return exchange[Sandbox](ctx, c, http.MethodPost, "/sandboxes", req)
}

// Sandbox describes a sandbox.
func (c *Client) Sandbox(ctx context.Context, id string) (*Sandbox, error) {
	return exchange[Sandbox](ctx, c, http.MethodGet, sandboxPath(id), nil)
}

// SetTTL makes a sandbox end that long from now, rounded up to a second.
func (c *Client) SetTTL(ctx context.Context, id string, ttl time.Duration) (*Sandbox, error) {
	update := SandboxUpdate{TTLSeconds: int64((ttl + time.Second - 1) / time.Second)}
	return exchange[Sandbox](ctx, c, http.MethodPatch, sandboxPath(id), update)
}

// DeleteSandbox ends a sandbox. Its receipts are kept.
func (c *Client) DeleteSandbox(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, sandboxPath(id))
}

// Sandboxes lists the caller's sandboxes, fetching pages as they are needed.
func (c *Client) Sandboxes(ctx context.Context) iter.Seq2[Sandbox, error] {
	return pages(ctx, c, "/sandboxes", func(p *SandboxPage) ([]Sandbox, string) { return p.Sandboxes, p.NextCursor })
}

// Files lists a sandbox's files, fetching pages as they are needed.
func (c *Client) Files(ctx context.Context, sandbox string) iter.Seq2[FileInfo, error] {
	return pages(ctx, c, sandboxPath(sandbox)+"/files", func(p *FilePage) ([]FileInfo, string) { return p.Files, p.NextCursor })
}

func pages[Page, Item any](ctx context.Context, c *Client, route string, split func(*Page) ([]Item, string)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for query := ""; ; {
			page, err := exchange[Page](ctx, c, http.MethodGet, route+query, nil)
			if err != nil {
				yield(*new(Item), err)
				return
			}
			items, cursor := split(page)
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if cursor == "" {
				return
			}
			query = "?cursor=" + url.QueryEscape(cursor)
		}
	}
}

// filePath refuses a name that would climb out of its route.
func filePath(sandbox, name string) (string, error) {
	clean := path.Clean(name)
	if clean == "." || !fs.ValidPath(clean) {
		return "", fmt.Errorf("%q is not a path inside the workspace", name)
	}
	return sandboxPath(sandbox) + "/files/" + strings.ReplaceAll(url.PathEscape(clean), "%2F", "/"), nil
}

// PutFile streams content to a file in a sandbox's workspace.
func (c *Client) PutFile(ctx context.Context, sandbox, name string, content io.Reader) (*FileInfo, error) {
	route, err := filePath(sandbox, name)
	if err != nil {
		return nil, err
	}
	sent := sha256.New()
	header := http.Header{"Content-Type": {"application/octet-stream"}}
	resp, err := c.send(ctx, http.MethodPut, route, header, io.TeeReader(content, sent))
	if err != nil {
		return nil, err
	}
	info, err := decode[FileInfo](resp)
	if err == nil && info.SHA256 != hex.EncodeToString(sent.Sum(nil)) {
		return nil, unverified(errors.New("the server stored other bytes than were sent"))
	}
	return info, err
}

// GetFile streams a file from a sandbox's workspace. The bytes are not signed:
// compare their digest with the one in the result that made the file.
func (c *Client) GetFile(ctx context.Context, sandbox, name string) (io.ReadCloser, error) {
	route, err := filePath(sandbox, name)
	if err != nil {
		return nil, err
	}
	resp, err := c.send(ctx, http.MethodGet, route, nil, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// DeleteFile removes a file from a sandbox's workspace.
func (c *Client) DeleteFile(ctx context.Context, sandbox, name string) error {
	route, err := filePath(sandbox, name)
	if err != nil {
		return err
	}
	return c.do(ctx, http.MethodDelete, route)
}
