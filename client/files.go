package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
)

// A FileQuery says what to list. All of it is optional.
type FileQuery struct {
	Path string // a folder; the workspace by default
	All  bool   // folders and links too, with types, modes and times
}

// Files lists the files in a sandbox's workspace, fetching pages as they are needed.
func (c *Client) Files(ctx context.Context, sandbox string) iter.Seq2[FileInfo, error] {
	return c.ListFiles(ctx, sandbox, FileQuery{})
}

// ListFiles is Files with a query.
func (c *Client) ListFiles(ctx context.Context, sandbox string, q FileQuery) iter.Seq2[FileInfo, error] {
	query := folderQuery(q.Path)
	if q.All {
		query.Set("all", "true")
	}
	return pages(ctx, c, sandboxPath(sandbox)+"/files", query, func(p *FilePage) ([]FileInfo, string) { return p.Files, p.NextCursor })
}

func folderQuery(folder string) url.Values {
	if folder == "" {
		return url.Values{}
	}
	return url.Values{"path": {folder}}
}

// filePath refuses a name that would climb out of its route.
func filePath(sandbox, name string) (string, error) {
	clean, absolute := strings.CutPrefix(path.Clean(name), "/")
	if first, _, _ := strings.Cut(clean, "/"); first == "" || first == "." || first == ".." {
		return "", fmt.Errorf("%q is not a path inside the sandbox", name)
	}
	escaped := strings.ReplaceAll(url.PathEscape(clean), "%2F", "/")
	if absolute {
		escaped = "%2F" + escaped
	}
	return sandboxPath(sandbox) + "/files/" + escaped, nil
}

// PutFile streams content to a file. Its name is relative to the workspace, or
// absolute within /workspace, /tmp or /home/sandbox. A file that is replaced
// keeps its mode.
func (c *Client) PutFile(ctx context.Context, sandbox, name string, content io.Reader) (*FileInfo, error) {
	return c.putFile(ctx, sandbox, name, content, nil)
}

// PutFileMode is PutFile with the file's permissions.
func (c *Client) PutFileMode(ctx context.Context, sandbox, name string, content io.Reader, mode fs.FileMode) (*FileInfo, error) {
	if mode != mode.Perm() {
		return nil, fmt.Errorf("the mode %d is not one such as 0o755", mode)
	}
	return c.putFile(ctx, sandbox, name, content, url.Values{"mode": {fmt.Sprintf("%03o", mode)}})
}

func (c *Client) putFile(ctx context.Context, sandbox, name string, content io.Reader, query url.Values) (*FileInfo, error) {
	route, err := filePath(sandbox, name)
	if err != nil {
		return nil, err
	}
	return upload(ctx, c, withQuery(route, query), content, func(info *FileInfo) string { return info.SHA256 })
}

// PutArchive merges a tar, plain or gzipped, into a folder, all or nothing. An
// empty folder's name means the workspace.
func (c *Client) PutArchive(ctx context.Context, sandbox, folder string, archive io.Reader) (*ArchiveInfo, error) {
	return upload(ctx, c, archivePath(sandbox, folder), archive, func(info *ArchiveInfo) string { return info.SHA256 })
}

// GetArchive streams a tar of what a folder holds. The guest chose its names
// and links, so unpack it with care, as DownloadDir does.
func (c *Client) GetArchive(ctx context.Context, sandbox, folder string) (io.ReadCloser, error) {
	return c.download(ctx, archivePath(sandbox, folder))
}

func archivePath(sandbox, folder string) string {
	return withQuery(sandboxPath(sandbox)+"/archive", folderQuery(folder))
}

// upload streams content, and holds the digest in the answer against what it sent.
func upload[Info any](ctx context.Context, c *Client, route string, content io.Reader, digest func(*Info) string) (*Info, error) {
	sent := &sharedHash{hash: sha256.New()}
	header := http.Header{"Content-Type": {"application/octet-stream"}}
	resp, err := c.send(ctx, http.MethodPut, route, header, io.TeeReader(content, sent))
	if err != nil {
		return nil, err
	}
	info, err := decode[Info](resp)
	if err == nil && digest(info) != sent.hex() {
		return nil, unverified(errors.New("the server stored other bytes than were sent"))
	}
	return info, err
}

// A sharedHash can be read while the transport, answered early, is still sending.
type sharedHash struct {
	mu   sync.Mutex
	hash hash.Hash
}

func (s *sharedHash) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hash.Write(p)
}

func (s *sharedHash) hex() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return hex.EncodeToString(s.hash.Sum(nil))
}

// GetFile streams a file from a sandbox. The bytes are not signed: compare
// their digest with the one in the result that made the file.
func (c *Client) GetFile(ctx context.Context, sandbox, name string) (io.ReadCloser, error) {
	route, err := filePath(sandbox, name)
	if err != nil {
		return nil, err
	}
	return c.download(ctx, route)
}

func (c *Client) download(ctx context.Context, route string) (io.ReadCloser, error) {
	resp, err := c.send(ctx, http.MethodGet, route, nil, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// DeleteFile removes a file from a sandbox.
func (c *Client) DeleteFile(ctx context.Context, sandbox, name string) error {
	route, err := filePath(sandbox, name)
	if err != nil {
		return err
	}
	return c.do(ctx, http.MethodDelete, route)
}
