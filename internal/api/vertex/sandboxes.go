package vertex

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// The labels of a sandbox that this door has made.
const (
	labelEngine      = "vertex.engine" // its whole name
	labelDisplayName = "vertex.displayName"
	labelDescription = "vertex.description"
	labelMachine     = "vertex.machineConfig"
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
	ExpireTime  time.Time `json:"expireTime"`
	TTL         string    `json:"ttl,omitempty"` // input only
}

type spec struct {
	Code codeEnvironment `json:"codeExecutionEnvironment"`
}

type codeEnvironment struct {
	Language string `json:"codeLanguage,omitempty"`
	Machine  string `json:"machineConfig,omitempty"`
}

func describe(s sandbox.Info) sandboxEnvironment {
	return sandboxEnvironment{
		Name:        s.Labels[labelEngine] + "/sandboxEnvironments/" + digits(s.ID),
		DisplayName: s.Labels[labelDisplayName], Description: s.Labels[labelDescription],
		Spec:  spec{codeEnvironment{"LANGUAGE_PYTHON", s.Labels[labelMachine]}},
		State: "STATE_RUNNING", CreateTime: s.CreatedAt.UTC(), UpdateTime: s.CreatedAt.UTC(), ExpireTime: s.ExpiresAt.UTC(),
	}
}

func (r *request) sandbox() (sandbox.Info, error) {
	id := strings.TrimSuffix(r.PathValue("sandbox"), ":execute")
	found, err := r.service.Engine.Sandbox(r.Context(), r.caller.Principal, storeID(id))
	if err == nil && !strings.HasSuffix(found.Labels[labelEngine], "/"+r.PathValue("engine")) {
		err = api.Problemf(client.CodeNotFound, "the engine has no such sandbox")
	}
	return found, err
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
	}}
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
	made, err := r.service.Engine.CreateSandbox(r.Context(), r.caller.Principal, wanted)
	if err != nil {
		return nil, err
	}
	described := describe(made)
	described.Type = typePrefix + "SandboxEnvironment"
	return r.done(described.Name, described)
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
	for _, key := range []string{"sandboxEnvironmentTemplate", "sandboxEnvironmentSnapshot"} {
		if door.IsSet(body[key]) {
			return asked, door.Invalidf("%s is not supported", key)
		}
	}
	if language := asked.Spec.Code.Language; language != "" && language != "LANGUAGE_UNSPECIFIED" && language != "LANGUAGE_PYTHON" {
		return asked, door.Invalidf("the codeLanguage %.80q is not supported: use LANGUAGE_PYTHON", language)
	}
	return asked, nil
}

// life returns the seconds asked for, or 0. Too many are cut, not refused: ADK asks for a year.
func (s *sandboxEnvironment) life(most time.Duration) (int64, error) {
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

func (r *request) listSandboxes() (any, error) {
	parent, err := r.engine()
	if err != nil {
		return nil, err
	}
	page, displayName, err := r.listing()
	if err != nil {
		return nil, err
	}
	query := engine.SandboxQuery{Labels: map[string]string{labelEngine: parent.Name}, Page: page}
	if displayName != "" {
		query.Labels[labelDisplayName] = displayName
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
