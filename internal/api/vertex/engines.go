package vertex

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

// Engines and operations are records in the store, so that every replica has them.
const (
	kindEngine    = "vertex.engine"
	kindOperation = "vertex.operation"
	operationLife = 24 * time.Hour
	maxRecord     = 16 << 10
	typePrefix    = "type.googleapis.com/google.cloud.aiplatform.v1beta1."
)

// reasoningEngine is only a parent for sandboxes and snapshots.
type reasoningEngine struct {
	Type        string            `json:"@type,omitempty"`
	Name        string            `json:"name"`
	DisplayName string            `json:"displayName,omitempty"`
	Description string            `json:"description,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	CreateTime  time.Time         `json:"createTime"`
	UpdateTime  time.Time         `json:"updateTime"`
}

// digits turns an id of the store's into one of Vertex's, whose clients take only digits.
func digits(id string) string {
	number, _ := new(big.Int).SetString(id, 16)
	return number.String()
}

// storeID undoes digits. What is not a number becomes an id that nothing has.
func storeID(id string) string {
	const length = 36
	number := new(big.Int)
	if len(id) <= 2*length && strings.Trim(id, "0123456789") == "" {
		number.SetString(id, 10)
	}
	return fmt.Sprintf("%0*x", length, number)
}

func (r *request) records(kind string) engine.Records {
	return r.service.Engine.Records(r.caller.Principal, kind)
}

// load reads the record of the engine or the operation that the path names.
func (r *request) load(kind, wildcard string, into any) error {
	value, err := r.records(kind).Get(r.Context(), storeID(r.PathValue(wildcard)))
	if err == nil && value == nil {
		return api.Problemf(client.CodeNotFound, "there is no such %s", wildcard)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(value, into)
}

func (r *request) engine() (found reasoningEngine, err error) {
	err = r.load(kindEngine, "engine", &found)
	return found, err
}

func (r *request) getEngine() (any, error) { return r.engine() }

func (r *request) createEngine() (any, error) {
	body, err := r.fields()
	if err != nil {
		return nil, err
	}
	for _, key := range []string{"spec", "contextSpec", "encryptionSpec"} {
		if door.IsSet(body[key]) {
			return nil, door.Invalidf("%s is not supported: an engine here deploys no agent, and only holds sandboxes", key)
		}
	}
	var made reasoningEngine
	if err := body.decode(&made); err != nil {
		return nil, err
	}
	id := digits(ids.New())
	made.Type, made.Name = "", fmt.Sprintf("projects/%s/locations/%s/reasoningEngines/%s",
		cmp.Or(r.PathValue("project"), "sealbox"), cmp.Or(r.PathValue("location"), "global"), id)
	made.CreateTime = time.Now().UTC().Truncate(time.Millisecond)
	made.UpdateTime = made.CreateTime
	value, err := json.Marshal(made)
	switch {
	case err != nil:
		return nil, err
	case strings.Count(made.Name, "/") != 5:
		return nil, door.Invalidf("a project's or a location's name cannot have a slash")
	case len(value) > maxRecord:
		return nil, door.Invalidf("an engine's names, description and labels are longer than %d bytes", maxRecord)
	}
	if err := r.records(kindEngine).Add(r.Context(), storeID(id), value, time.Time{}); err != nil {
		return nil, err
	}
	made.Type = typePrefix + "ReasoningEngine"
	return r.done(made.Name, made)
}

func (r *request) listEngines() (any, error) {
	page, displayName, err := r.listing()
	if err != nil {
		return nil, err
	}
	list := struct {
		Engines []reasoningEngine `json:"reasoningEngines"`
		Next    string            `json:"nextPageToken,omitempty"`
	}{Engines: []reasoningEngine{}}
	size := min(cmp.Or(page.Limit, 100), 1000)
	for after := storeID(page.Cursor); ; {
		records, err := r.records(kindEngine).List(r.Context(), after, size+1)
		if err != nil || len(records) == 0 {
			return list, err
		}
		for _, record := range records {
			var found reasoningEngine
			if err := json.Unmarshal(record.Value, &found); err != nil {
				return nil, err
			}
			if displayName == "" || found.DisplayName == displayName {
				if len(list.Engines) == size {
					list.Next = digits(after)
					return list, nil
				}
				list.Engines = append(list.Engines, found)
			}
			after = record.Name
		}
	}
}

func (r *request) deleteEngine() (any, error) {
	parent, err := r.engine()
	if err != nil {
		return nil, err
	}
	body, err := r.fields()
	if err != nil {
		return nil, err
	}
	force, _ := strconv.ParseBool(r.URL.Query().Get("force"))
	children := engine.SandboxQuery{Labels: map[string]string{labelEngine: parent.Name}}
	for {
		sandboxes, _, err := r.service.Engine.Sandboxes(r.Context(), r.caller.Principal, children)
		if err != nil {
			return nil, err
		}
		snapshots, _, err := r.service.Engine.Snapshots(r.Context(), r.caller.Principal, children)
		if err != nil {
			return nil, err
		}
		if len(sandboxes)+len(snapshots) == 0 {
			break
		}
		if !force && body["force"] != true {
			return nil, api.Problemf(client.CodeConflict, "the engine has sandboxes or snapshots: delete them first, or set force")
		}
		for _, child := range sandboxes {
			if err := r.service.Engine.DeleteSandbox(r.Context(), r.caller.Principal, child.ID); err != nil && !errors.Is(err, problem.ErrNoSandbox) {
				return nil, err
			}
		}
		for _, child := range snapshots {
			if err := r.service.Engine.DeleteSnapshot(r.Context(), r.caller.Principal, child.ID); err != nil && !errors.Is(err, problem.ErrNoSnapshot) {
				return nil, err
			}
		}
	}
	if err := r.records(kindEngine).Delete(r.Context(), storeID(r.PathValue("engine"))); err != nil {
		return nil, err
	}
	return r.deleted(parent.Name)
}

// done returns a finished operation, and keeps it: some clients fetch it even so.
func (r *request) done(resource string, response any) (any, error) {
	id := digits(ids.New())
	value, err := json.Marshal(map[string]any{"name": resource + "/operations/" + id, "done": true, "response": response})
	if err != nil {
		return nil, err
	}
	return json.RawMessage(value), r.records(kindOperation).Add(r.Context(), storeID(id), value, time.Now().Add(operationLife))
}

func (r *request) deleted(resource string) (any, error) {
	return r.done(resource, map[string]string{"@type": "type.googleapis.com/google.protobuf.Empty"})
}

func (r *request) getOperation() (any, error) {
	var operation json.RawMessage
	err := r.load(kindOperation, "operation", &operation)
	return operation, err
}
