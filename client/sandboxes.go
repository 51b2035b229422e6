package client

import (
	"context"
	"iter"
	"maps"
	"net/http"
	"net/url"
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

// Pause stops a sandbox where it stands, and saves it. Resume or the next call wakes it.
func (c *Client) Pause(ctx context.Context, id string) (*Sandbox, error) {
	return exchange[Sandbox](ctx, c, http.MethodPost, sandboxPath(id)+"/pause", nil)
}

// Resume wakes a paused sandbox.
func (c *Client) Resume(ctx context.Context, id string) (*Sandbox, error) {
	return exchange[Sandbox](ctx, c, http.MethodPost, sandboxPath(id)+"/resume", nil)
}

// Fork makes sandboxes that begin with this one's files and variables.
func (c *Client) Fork(ctx context.Context, id string, req ForkRequest) ([]Sandbox, error) {
	list, err := exchange[ForkList](ctx, c, http.MethodPost, sandboxPath(id)+"/forks", req)
	if err != nil {
		return nil, err
	}
	return list.Sandboxes, nil
}

// DeleteSandbox ends a sandbox. Its receipts are kept.
func (c *Client) DeleteSandbox(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, sandboxPath(id))
}

// Sandboxes lists the caller's sandboxes, fetching pages as they are needed.
func (c *Client) Sandboxes(ctx context.Context) iter.Seq2[Sandbox, error] {
	return c.FindSandboxes(ctx, nil)
}

// FindSandboxes lists those whose metadata has all of the given pairs.
func (c *Client) FindSandboxes(ctx context.Context, metadata map[string]string) iter.Seq2[Sandbox, error] {
	return pages(ctx, c, "/sandboxes", metadataQuery(metadata), func(p *SandboxPage) ([]Sandbox, string) { return p.Sandboxes, p.NextCursor })
}

func metadataQuery(metadata map[string]string) url.Values {
	query := url.Values{}
	for key, value := range metadata {
		query.Set("metadata."+key, value)
	}
	return query
}

func pages[Page, Item any](ctx context.Context, c *Client, route string, first url.Values, split func(*Page) ([]Item, string)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for query := maps.Clone(first); ; {
			page, err := exchange[Page](ctx, c, http.MethodGet, withQuery(route, query), nil)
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
			query.Set("cursor", cursor)
		}
	}
}

func withQuery(route string, query url.Values) string {
	if len(query) == 0 {
		return route
	}
	return route + "?" + query.Encode()
}
