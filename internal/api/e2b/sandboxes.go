package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

const (
	// daemonVersion tells clients which features to use. Later ones bring file metadata and options for watching.
	daemonVersion  = "0.5.7"
	defaultTimeout = 300 // seconds

	labelMade     = "e2b" // marks the sandboxes that this door lists
	labelTemplate = "e2b.template"
	labelMetadata = "e2b.metadata." // and a key
	labelVariable = "e2b.env."      // and a name
)

type identity struct {
	SandboxID     string `json:"sandboxID"`
	TemplateID    string `json:"templateID"`
	ClientID      string `json:"clientID"`
	DaemonVersion string `json:"envdVersion"`
}

func identify(s sandbox.Info) identity {
	return identity{s.ID, cmp.Or(s.Labels[labelTemplate], s.Environment), "sealbox", daemonVersion}
}

type detail struct {
	identity
	StartedAt time.Time         `json:"startedAt"`
	EndAt     time.Time         `json:"endAt"`
	State     string            `json:"state"`
	CPUs      int               `json:"cpuCount"`
	MemoryMB  int64             `json:"memoryMB"`
	DiskMB    int64             `json:"diskSizeMB"`
	Internet  bool              `json:"allowInternetAccess"`
	Metadata  map[string]string `json:"metadata"`
}

func describe(s sandbox.Info) detail {
	return detail{
		identity: identify(s), StartedAt: s.CreatedAt.UTC(), EndAt: s.ExpiresAt.UTC(), State: "running",
		CPUs: engine.CPUs(), MemoryMB: s.Limits.MemoryMiB, DiskMB: s.Limits.WorkspaceMiB, Metadata: labelled(s, labelMetadata),
	}
}

// labelled returns a sandbox's labels that have a prefix, without it.
func labelled(s sandbox.Info, prefix string) map[string]string {
	found := map[string]string{}
	for label, value := range s.Labels {
		if key, ok := strings.CutPrefix(label, prefix); ok {
			found[key] = value
		}
	}
	return found
}

type createRequest struct {
	TemplateID string
	Timeout    *int64
	Metadata   map[string]string
	EnvVars    map[string]string

	AutoPause, AutoResume, MCP, VolumeMounts, IAM any
	Network                                       map[string]any
}

// check refuses what cannot be had. Older clients ask for internet access unbidden, so that passes.
func (c *createRequest) check() error {
	asked := map[string]bool{
		"autoPause": door.IsSet(c.AutoPause), "autoResume": door.IsSet(c.AutoResume), "mcp": c.MCP != nil,
		"volumeMounts": door.IsSet(c.VolumeMounts), "iam": door.IsSet(c.IAM),
	}
	for key, setting := range c.Network {
		asked["network."+key] = key != "denyOut" && door.IsSet(setting)
	}
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		if asked[name] {
			return door.Invalidf("%.80s is not supported by sealbox", name)
		}
	}
	if err := guest.CheckVariables(guest.Python, c.EnvVars); err != nil {
		return door.Invalidf("%v", err)
	}
	return nil
}

func (r *request) create() error {
	var asked createRequest
	if err := r.read(&asked); err != nil {
		return err
	}
	if err := asked.check(); err != nil {
		return err
	}
	labels := map[string]string{labelMade: "true", labelTemplate: cmp.Or(asked.TemplateID, "base")}
	for key, value := range asked.Metadata {
		labels[labelMetadata+key] = value
	}
	for name, value := range asked.EnvVars {
		labels[labelVariable+name] = value
	}
	wanted := engine.NewSandbox{Labels: labels}
	wanted.IdempotencyKey = r.Header.Get(client.HeaderIdempotencyKey)
	if asked.TemplateID != "base" && asked.TemplateID != "code-interpreter-v1" {
		wanted.Request.Environment = asked.TemplateID
	}
	var err error
	if wanted.Request.TTLSeconds, err = r.life(asked.Timeout); err != nil {
		return err
	}
	if r.sandbox, err = r.service.Engine.CreateSandbox(r.Context(), r.caller.Principal, wanted); err != nil {
		return err
	}
	return r.admit(http.StatusCreated, engine.SandboxUpdate{})
}

func (r *request) life(timeout *int64) (seconds int64, err error) {
	most := int64(r.service.Engine.Settings().Bounds.MaxTTL / time.Second)
	if timeout == nil {
		return min(defaultTimeout, most), nil
	}
	if *timeout < 0 || *timeout > most {
		return 0, door.Invalidf("timeout must be from 0 to %d seconds", most)
	}
	return max(*timeout, 1), nil
}

// admit answers with both tokens: some routes are sent only one, and some only the other.
func (r *request) admit(status int, update engine.SandboxUpdate) error {
	token, err := r.grant(update)
	if err != nil {
		return err
	}
	return r.reply(status, struct {
		identity
		Daemon  string `json:"envdAccessToken"`
		Traffic string `json:"trafficAccessToken"`
	}{identify(r.sandbox), token, token})
}

// connect lengthens a sandbox's life, and never shortens it.
func (r *request) connect() error {
	var asked struct{ Timeout *int64 }
	if err := r.read(&asked); err != nil {
		return err
	}
	seconds, err := r.life(asked.Timeout)
	if err != nil {
		return err
	}
	var update engine.SandboxUpdate
	if time.Duration(seconds)*time.Second > time.Until(r.sandbox.ExpiresAt) {
		update.TTLSeconds = &seconds
	}
	return r.admit(http.StatusOK, update)
}

func (r *request) setTimeout() error {
	var asked struct{ Timeout *int64 }
	if err := r.read(&asked); err != nil {
		return err
	}
	if asked.Timeout == nil {
		return door.Invalidf("timeout is required")
	}
	seconds, err := r.life(asked.Timeout)
	if err == nil {
		err = r.update(engine.SandboxUpdate{TTLSeconds: &seconds})
	}
	if err != nil {
		return err
	}
	return r.noContent()
}

func (r *request) info() error { return r.reply(http.StatusOK, describe(r.sandbox)) }

func (r *request) kill() error {
	if err := r.service.Engine.DeleteSandbox(r.Context(), r.caller.Principal, r.sandbox.ID); err != nil {
		return err
	}
	return r.noContent()
}

// list reads all of the owner's sandboxes that match, as E2B lists the newest first.
func (r *request) list() error {
	asked := r.URL.Query()
	query, err := filterOf(asked)
	if err != nil {
		return err
	}
	limit, err := strconv.Atoi(cmp.Or(asked.Get("limit"), "100"))
	if err != nil || limit < 1 {
		return door.Invalidf("limit must be a whole number above zero")
	}
	startedAfter, err := time.Parse(time.RFC3339, cmp.Or(asked.Get("startedAfter"), "2000-01-01T00:00:00Z"))
	if err != nil {
		return door.Invalidf("startedAfter must be a time as RFC 3339 has it")
	}
	direction, after := -1, asked.Get("nextToken")
	if asked.Get("order") == "asc" {
		direction = 1
	}
	found := []detail{}
	for more := !asked.Has("state") || strings.Contains(strings.Join(asked["state"], ","), "running"); more; more = query.Cursor != "" {
		var page []sandbox.Info
		if page, query.Cursor, err = r.service.Engine.Sandboxes(r.Context(), r.caller.Principal, query); err != nil {
			return err
		}
		for _, s := range page {
			if !s.CreatedAt.Before(startedAfter) && (after == "" || strings.Compare(s.ID, after) == direction) {
				found = append(found, describe(s))
			}
		}
	}
	if direction < 0 {
		slices.Reverse(found)
	}
	if len(found) > limit {
		found = found[:limit]
		r.w.Header().Set("X-Next-Token", found[limit-1].SandboxID)
	}
	return r.reply(http.StatusOK, found)
}

// filterOf undoes the three encodings that a client gives its metadata.
func filterOf(asked url.Values) (engine.SandboxQuery, error) {
	query := engine.SandboxQuery{Labels: map[string]string{labelMade: "true"}, Page: engine.Page{Limit: 1000}}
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
