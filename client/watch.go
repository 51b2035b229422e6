package client

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
)

// A Watcher has the changes in a folder. They are not signed.
type Watcher struct {
	body  io.Closer
	lines *bufio.Reader
}

// Watch follows a folder, or the workspace if that is empty, from its return until ctx ends or Close is called.
func (c *Client) Watch(ctx context.Context, sandbox, folder string, recursive bool) (*Watcher, error) {
	query := folderQuery(folder)
	query.Set("recursive", strconv.FormatBool(recursive))
	body, err := c.download(ctx, withQuery(sandboxPath(sandbox)+"/watch", query))
	if err != nil {
		return nil, err
	}
	return &Watcher{body, bufio.NewReader(body)}, nil
}

// Next waits for a change.
func (w *Watcher) Next() (change FileChange, _ error) {
	for {
		switch name, data, err := readEvent(w.lines); {
		case err != nil:
			return change, fmt.Errorf("the watch has ended: %w", err)
		case name == EventProblem:
			return change, with(data, func(p Problem) error { return &p })
		case name == EventChange:
			err = json.Unmarshal(data, &change)
			return change, err
		}
	}
}

// Close ends the watch.
func (w *Watcher) Close() error { return w.body.Close() }
