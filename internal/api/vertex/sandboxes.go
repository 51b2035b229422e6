package vertex

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// The labels of a sandbox or a snapshot that this door has made.
const (
	labelEngine      = "vertex.engine" // its whole name
	labelDisplayName = "vertex.displayName"
	labelDescription = "vertex.description"
	labelMachine     = "vertex.machineConfig"
	labelLanguage    = "vertex.codeLanguage" // empty for Python
	labelOwner       = "vertex.owner"        // a name of the client's own, within sealbox's owner
	labelSnapshot    = "vertex.snapshot"     // the whole name of the one that a sandbox began as
	labelSource      = "vertex.source"       // the whole name of the sandbox that a snapshot was taken of
)

type sandboxEnvironment struct {
	Type        string    `json:"@type,omitempty"`
	Name        string    `json:"name"`
	DisplayName string    `json:"displayName,omitempty"`
	Description string    `json:"description,omitempty"`
	Spec        spec      `json:"spec"`
	State       string    `json:"state"`
	CreateTime  time.Time `json:"createTime"`
	UpdateTime  time.Time `json:"updateTime"`
	Owner       string    `json:"owner,omitempty"`
	Snapshot    string    `json:"sandboxEnvironmentSnapshot,omitempty"`
	expiration
}

type expiration struct {
	ExpireTime time.Time `json:"expireTime,omitzero"`
	TTL        string    `json:"ttl,omitempty"` // input only
}

type spec struct {
	Code codeEnvironment `json:"codeExecutionEnvironment"`
}

const (
	python     = "LANGUAGE_PYTHON"
	javaScript = "LANGUAGE_JAVASCRIPT"
)

type codeEnvironment struct {
	Language string `json:"codeLanguage,omitempty"`
	Machine  string `json:"machineConfig,omitempty"`
}

func describe(s sandbox.Info) sandboxEnvironment {
	state := "STATE_RUNNING"
	if s.Status == client.Paused {
		state = "STATE_PAUSED"
	}
	return sandboxEnvironment{
		Name:        s.Labels[labelEngine] + "/sandboxEnvironments/" + digits(s.ID),
		DisplayName: s.Labels[labelDisplayName], Description: s.Labels[labelDescription],
		Spec:  spec{codeEnvironment{cmp.Or(s.Labels[labelLanguage], python), s.Labels[labelMachine]}},
		Owner: s.Labels[labelOwner], Snapshot: s.Labels[labelSnapshot],
		State: state, CreateTime: s.CreatedAt.UTC(), UpdateTime: s.CreatedAt.UTC(), expiration: expiration{ExpireTime: s.ExpiresAt.UTC()},
	}
}

func (r *request) sandbox() (sandbox.Info, error) {
	id, _, _ := strings.Cut(r.PathValue("sandbox"), ":")
	found, err := r.service.Engine.Sandbox(r.Context(), r.caller.Principal, storeID(id))
	if err == nil && !r.inEngine(found.Labels) {
		err = api.Problemf(client.CodeNotFound, "the engine has no such sandbox")
	}
	return found, err
}

// inEngine says whether a sandbox or a snapshot is of the engine that the path names.
func (r *request) inEngine(labels map[string]string) bool {
	return strings.HasSuffix(labels[labelEngine], "/"+r.PathValue("engine"))
}

// act carries out the verb at the path's end, which clients send with or without a slash before it.
func (r *request) act() (any, error) {
	_, verb, _ := strings.Cut(r.PathValue("sandbox"), ":")
	action := map[string]func(sandbox.Info) (any, error){
		":execute": r.execute, ":pause": r.pause, ":resume": r.resume, ":snapshot": r.createSnapshot,
	}[cmp.Or(r.PathValue("verb"), ":"+verb)]
	if action == nil {
		return r.unsupported()
	}
	found, err := r.sandbox()
	if err != nil {
		return nil, err
	}
	return action(found)
}

func (r *request) pause(s sandbox.Info) (any, error) {
	return r.doneWith(r.service.Engine.Pause(r.Context(), r.caller.Principal, s.ID, false))
}

func (r *request) resume(s sandbox.Info) (any, error) {
	return r.doneWith(r.service.Engine.Resume(r.Context(), r.caller.Principal, s.ID))
}

// doneWith returns the operation that has made or changed a sandbox.
func (r *request) doneWith(s sandbox.Info, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	described := describe(s)
	described.Type = typePrefix + "SandboxEnvironment"
	return r.done(described.Name, described)
}

func (r *request) getSandbox() (any, error) {
	found, err := r.sandbox()
	if err != nil {
		return nil, err
	}
	return describe(found), nil
}

func (r *request) createSandbox() (any, error) {
	parent, err := r.engine()
	if err != nil {
		return nil, err
	}
	asked, err := r.readSandbox()
	if err != nil {
		return nil, err
	}
	wanted := engine.NewSandbox{Labels: map[string]string{
		labelEngine: parent.Name, labelDisplayName: asked.DisplayName, labelDescription: asked.Description, labelMachine: asked.Spec.Code.Machine,
		labelOwner: asked.Owner,
	}}
	language := asked.Spec.Code.Language
	if asked.Snapshot != "" {
		from, err := r.snapshotFor(asked)
		if err != nil {
			return nil, err
		}
		wanted.Request.Snapshot, wanted.Labels[labelSnapshot] = from.ID, describeSnapshot(from).Name
		wanted.Labels[labelMachine] = cmp.Or(asked.Spec.Code.Machine, from.Labels[labelMachine])
		if language != python {
			language = cmp.Or(from.Labels[labelLanguage], language)
		}
	} else if r.caller.AnyState {
		// An agent's users often share a sandbox, and its client reads no receipts.
		wanted.Request.State = client.StateVariables
	}
	if language == javaScript {
		wanted.Labels[labelLanguage] = language
		if err := r.service.Engine.CheckRuns(r.Context(), "", client.JavaScript); err != nil {
			return nil, err
		}
	}
	if wanted.Request.TTLSeconds, err = asked.life(r.service.Engine.Settings().Bounds.MaxTTL); err != nil {
		return nil, err
	}
	switch machine := asked.Spec.Code.Machine; machine {
	case "", "MACHINE_CONFIG_UNSPECIFIED":
	case "MACHINE_CONFIG_VCPU4_RAM4GIB":
		wanted.Request.Limits.MemoryMiB = 4096
	default:
		return nil, door.Invalidf("the machineConfig %.80q is not supported", machine)
	}
	return r.doneWith(r.service.Engine.CreateSandbox(r.Context(), r.caller.Principal, wanted))
}

func (r *request) readSandbox() (asked sandboxEnvironment, err error) {
	body, err := r.fields()
	if err = cmp.Or(err, body.decode(&asked)); err != nil {
		return asked, err
	}
	kinds, _ := body["spec"].(map[string]any)
	for kind, value := range kinds {
		if kind != "codeExecutionEnvironment" && value != nil {
			return asked, door.Invalidf("spec.%.80s is not supported: use codeExecutionEnvironment", kind)
		}
	}
	if door.IsSet(body["sandboxEnvironmentTemplate"]) {
		return asked, door.Invalidf("sandboxEnvironmentTemplate is not supported")
	}
	if language := asked.Spec.Code.Language; !slices.Contains([]string{"", "LANGUAGE_UNSPECIFIED", python, javaScript}, language) {
		return asked, door.Invalidf("the codeLanguage %.80q is not supported: use %s or %s", language, python, javaScript)
	}
	return asked, nil
}

// life returns the seconds asked for, or 0. Too many are cut, not refused: ADK asks for a year.
func (s expiration) life(most time.Duration) (int64, error) {
	seconds := time.Until(s.ExpireTime).Seconds()
	switch {
	case s.TTL != "":
		number, ok := strings.CutSuffix(s.TTL, "s")
		if seconds, _ = strconv.ParseFloat(number, 64); !ok || math.IsNaN(seconds) || seconds <= 0 {
			return 0, door.Invalidf(`the ttl %.40q is not a number of seconds above zero, such as "3600s"`, s.TTL)
		}
	case s.ExpireTime.IsZero():
		return 0, nil
	case seconds <= 0:
		return 0, door.Invalidf("expireTime has passed")
	}
	return int64(min(math.Ceil(seconds), most.Seconds())), nil
}

// children reads a request for a list of an engine's sandboxes or snapshots.
func (r *request) children() (engine.SandboxQuery, error) {
	parent, err := r.engine()
	if err != nil {
		return engine.SandboxQuery{}, err
	}
	page, displayName, err := r.listing()
	query := engine.SandboxQuery{Labels: map[string]string{labelEngine: parent.Name}, Page: page}
	if displayName != "" {
		query.Labels[labelDisplayName] = displayName
	}
	return query, err
}

func (r *request) listSandboxes() (any, error) {
	query, err := r.children()
	if err != nil {
		return nil, err
	}
	found, next, err := r.service.Engine.Sandboxes(r.Context(), r.caller.Principal, query)
	described := make([]sandboxEnvironment, len(found))
	for i, s := range found {
		described[i] = describe(s)
	}
	return struct {
		Sandboxes []sandboxEnvironment `json:"sandboxEnvironments"`
		Next      string               `json:"nextPageToken,omitempty"`
	}{described, next}, err
}

func (r *request) deleteSandbox() (any, error) {
	found, err := r.sandbox()
	if err == nil {
		err = r.service.Engine.DeleteSandbox(r.Context(), r.caller.Principal, found.ID)
	}
	if err != nil {
		return nil, err
	}
	return r.deleted(describe(found).Name)
}
