package e2b

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

func (r *request) list() error {
	asked := r.URL.Query()
	query, err := filterOf(asked)
	if err != nil {
		return err
	}
	startedAfter, err := time.Parse(time.RFC3339, cmp.Or(asked.Get("startedAfter"), "2000-01-01T00:00:00Z"))
	if err != nil {
		return door.Invalidf("startedAfter must be a time as RFC 3339 has it")
	}
	states := strings.Split(strings.Join(asked["state"], ","), ",")
	if !asked.Has("state") {
		states = []string{client.Running, client.Paused}
	}
	found, err := everyPage(r, r.service.Engine.Sandboxes, query)
	if err != nil {
		return err
	}
	found = slices.DeleteFunc(found, func(s sandbox.Info) bool {
		return s.CreatedAt.Before(startedAfter) || !slices.Contains(states, s.Status)
	})
	return replyPage(r, found, func(s sandbox.Info) string { return s.ID }, r.describe)
}

type lister[T any] func(context.Context, engine.Principal, engine.SandboxQuery) (page []T, next string, err error)

// everyPage reads all of the owner's that match, oldest first. E2B lists the newest first.
func everyPage[T any](r *request, list lister[T], query engine.SandboxQuery) (all []T, err error) {
	query.Limit = 1000
	for more := true; more && err == nil; more = query.Cursor != "" {
		var page []T
		page, query.Cursor, err = list(r.Context(), r.caller.Principal, query)
		all = append(all, page...)
	}
	return all, err
}

// replyPage answers with the part of a list that the request asks for.
func replyPage[T, Shown any](r *request, oldestFirst []T, id func(T) string, show func(T) Shown) error {
	asked := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(asked.Get("limit"), "100"))
	if err != nil || limit < 1 {
		return door.Invalidf("limit must be a whole number above zero")
	}
	items, direction, after := oldestFirst, 1, asked.Get("nextToken")
	if asked.Get("order") != "asc" {
		direction = -1
		slices.Reverse(items)
	}
	items = slices.DeleteFunc(items, func(item T) bool { return after != "" && strings.Compare(id(item), after) != direction })
	if len(items) > limit {
		items = items[:limit]
		r.w.Header().Set("X-Next-Token", id(items[limit-1]))
	}
	shown := make([]Shown, len(items))
	for i, item := range items {
		shown[i] = show(item)
	}
	return r.reply(http.StatusOK, shown)
}

// filterOf undoes the three encodings that a client gives its metadata.
func filterOf(asked url.Values) (engine.SandboxQuery, error) {
	query := engine.SandboxQuery{Labels: map[string]string{labelMade: "true"}}
	if template := asked.Get("template"); template != "" {
		query.Labels[labelTemplate] = template
	}
	pairs, err := url.ParseQuery(asked.Get("metadata"))
	for escaped := range pairs {
		key, badKey := url.PathUnescape(escaped)
		value, badValue := url.PathUnescape(pairs.Get(escaped))
		query.Labels[labelMetadata+key], err = value, cmp.Or(err, badKey, badValue)
	}
	if err != nil {
		return query, door.Invalidf("the metadata filter cannot be read: %v", err)
	}
	return query, nil
}
