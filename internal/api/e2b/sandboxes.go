package e2b

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

const (
	// daemonVersion tells clients which features to use. It has the options for watching.
	daemonVersion = "0.6.4"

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
	Domain        string `json:"domain"` // without one, getHost names a host of E2B's
}

func (r *request) identify(s sandbox.Info) identity {
	return identity{s.ID, cmp.Or(s.Labels[labelTemplate], s.Environment), "sealbox", daemonVersion, r.service.Previews.Domain(r.Request)}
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
	Network   *wayOut           `json:"network,omitempty"`
	Metadata  map[string]string `json:"metadata"`
	Lifecycle lifecycle         `json:"lifecycle"`
	Retention int64             `json:"pausedRetentionSeconds"`
	ExpiresAt *time.Time        `json:"expiresAt"` // null while it runs; Python's client needs the key
}

func (r *request) describe(s sandbox.Info) detail {
	var expires *time.Time
	if s.Status == client.Paused {
		expires = new(s.ExpiresAt.UTC())
	}
	return detail{
		identity: r.identify(s), StartedAt: s.CreatedAt.UTC(), EndAt: endOf(s).UTC(), State: s.Status,
		Lifecycle: lifecycleOf(s.Labels), Retention: r.longestLife(), ExpiresAt: expires,
		CPUs: engine.CPUs(), MemoryMB: s.Limits.MemoryMiB, DiskMB: s.Limits.WorkspaceMiB, Metadata: labelled(s, labelMetadata),
		Internet: len(s.Network.Allow) > 0, Network: wayOutOf(s),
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

// carried returns the labels that go with a sandbox's files and variables into a copy of them.
func carried(labels map[string]string) map[string]string {
	kept := map[string]string{labelMade: "true"}
	for label, value := range labels {
		if strings.HasPrefix(label, labelVariable) || strings.HasPrefix(label, labelContext) {
			kept[label] = value
		}
	}
	return kept
}

type createRequest struct {
	TemplateID string
	Timeout    *float64
	Metadata   map[string]string
	EnvVars    map[string]string
	Internet   *bool `json:"allow_internet_access"`

	lifecycleRequest

	PausedRetentionSeconds, MCP, VolumeMounts, IAM any
	Network                                        map[string]any
}

// check refuses what cannot be had. Clients ask for internet access unbidden, so that passes, and opens nothing.
func (c *createRequest) check() error {
	asked := map[string]bool{
		"pausedRetentionSeconds": c.PausedRetentionSeconds != nil, "mcp": c.MCP != nil,
		"volumeMounts": door.IsSet(c.VolumeMounts), "iam": door.IsSet(c.IAM),
	}
	for key, setting := range c.Network {
		asked["network."+key] = door.IsSet(setting)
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
	portLabels, err := r.takePortSettings(asked.Network)
	out, badWayOut := asked.takeWayOut()
	if err = cmp.Or(err, badWayOut, asked.check()); err != nil {
		return err
	}
	wanted, err := r.fromTemplate(cmp.Or(asked.TemplateID, "base"))
	if err == nil {
		err = out.apply(&wanted, r.service.Engine.Allowed(r.caller.Principal))
	}
	if err != nil {
		return err
	}
	labels := wanted.Labels
	maps.Copy(labels, portLabels)
	for key, value := range asked.Metadata {
		labels[labelMetadata+key] = value
	}
	for name, value := range asked.EnvVars {
		labels[labelVariable+name] = value
	}
	if err := asked.label(labels); err != nil {
		return err
	}
	life, err := r.life(asked.Timeout, labels)
	if err != nil {
		return err
	}
	labels[labelTimeout] = strconv.FormatInt(life.seconds, 10)
	wanted.Request.TTLSeconds, wanted.AutoPause, wanted.IdempotencyKey = life.ttl, life.pause, r.Header.Get(client.HeaderIdempotencyKey)
	if r.sandbox, err = r.service.Engine.CreateSandbox(r.Context(), r.caller.Principal, wanted); err != nil {
		return err
	}
	return r.admit(http.StatusCreated, engine.SandboxUpdate{})
}

// fromTemplate begins the request for a sandbox. A template is a snapshot, or else an environment.
func (r *request) fromTemplate(template string) (wanted engine.NewSandbox, err error) {
	var from sandbox.SnapshotInfo
	if template != "base" && template != "code-interpreter-v1" {
		from, err = r.snapshot(template)
		if errors.Is(err, problem.ErrNoSnapshot) && !strings.ContainsAny(template, ":/") {
			wanted.Request.Environment, err = template, nil
		}
	}
	wanted.Request.Snapshot, wanted.Labels = from.ID, carried(from.Labels)
	wanted.Labels[labelTemplate], wanted.UserHome = template, true
	return wanted, err
}

// fork answers with an item for each, which is the sandbox or why it cannot be had.
func (r *request) fork() error {
	var asked struct {
		Timeout *float64
		Count   *int
	}
	if err := r.read(&asked); err != nil {
		return err
	}
	count := *cmp.Or(asked.Count, new(1))
	if count < 1 || count > client.MaxForks {
		return door.Invalidf("count must be from 1 to %d", client.MaxForks)
	}
	labels := maps.Clone(r.sandbox.Labels)
	maps.DeleteFunc(labels, func(label, _ string) bool {
		return !strings.HasPrefix(label, labelMade) || strings.HasPrefix(label, labelAccess) || label == labelFilesOnly
	})
	life, err := r.life(asked.Timeout, labels)
	if err != nil {
		return err
	}
	forks, err := r.service.Engine.Fork(r.Context(), r.caller.Principal, r.sandbox.ID, engine.NewForks{
		Request: client.ForkRequest{Count: count, TTLSeconds: life.ttl}, Labels: slices.Repeat([]map[string]string{labels}, count), AutoPause: life.pause,
	})
	if err != nil {
		return err
	}
	items := make([]object, len(forks))
	for i, fork := range forks {
		r.sandbox = fork
		granted, err := r.grant(engine.SandboxUpdate{})
		if items[i] = (object{"sandbox": granted}); err != nil {
			told := api.ProblemOf(r.Context(), err)
			items[i] = object{"error": object{"code": told.Status, "message": told.Detail}}
		}
	}
	return r.reply(http.StatusCreated, items)
}

func (r *request) info() error { return r.reply(http.StatusOK, r.describe(r.sandbox)) }

func (r *request) kill() error {
	if err := r.service.Engine.DeleteSandbox(r.Context(), r.caller.Principal, r.sandbox.ID); err != nil {
		return err
	}
	return r.noContent()
}
