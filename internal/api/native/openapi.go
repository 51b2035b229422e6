package native

import (
	"encoding/json"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
)

// Document returns the API's OpenAPI 3.1 description. It is made from the table
// that the handlers are registered from, and from the types that they decode
// and encode.
func Document() []byte {
	types, paths := schemas{}, map[string]object{}
	for _, op := range operations() {
		path := strings.ReplaceAll(prefix+op.path, "...}", "}")
		if paths[path] == nil {
			paths[path] = object{}
		}
		if op.method == anyMethod {
			op.describePort(paths[path], types)
			continue
		}
		paths[path][strings.ToLower(op.method)] = op.describe(types)
	}
	document, err := json.MarshalIndent(object{
		"openapi": "3.1.0",
		"info": object{
			"title":       "sealbox",
			"version":     "1",
			"description": "Run Python in a sandbox, and get a signed receipt of what it did.",
			"license":     object{"name": "Apache-2.0", "identifier": "Apache-2.0"},
		},
		"security": []object{{"token": []string{}}},
		"paths":    paths,
		"components": object{
			"schemas":         types,
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
			"responses": object{"Problem": object{
				"description": "A failure of sealbox's own. Nothing that a guest does is one.",
				"content":     object{"application/problem+json": object{"schema": types.of(reflect.TypeFor[client.Problem](), false)}},
			}},
		},
	}, "", "  ")
	if err != nil {
		panic(err) // it holds only maps, slices, strings and numbers
	}
	return append(document, '\n')
}

func (op operation) describe(types schemas) object {
	reply := object{"description": http.StatusText(op.status)}
	if op.reply != nil {
		content := op.describeBody(types, op.reply, false)
		if op.executes {
			content[eventMediaType] = describeEvents(types, executionEvents)
		} else if op.rawType == eventMediaType {
			content[eventMediaType] = describeEvents(types, watchEvents)
		}
		reply["content"] = content
	}
	described := object{
		"operationId": op.id,
		"summary":     op.summary,
		"parameters":  op.parameters(),
		"responses":   object{strconv.Itoa(op.status): reply, "default": object{"$ref": "#/components/responses/Problem"}},
	}
	if op.request != nil {
		described["requestBody"] = object{
			"required": op.status != http.StatusCreated || op.carriesCode, // all that says what to make is optional
			"content":  op.describeBody(types, op.request, true),
		}
	}
	if op.public {
		described["security"] = []object{}
	}
	return described
}

func (op operation) describeBody(types schemas, t reflect.Type, request bool) object {
	if t == reflect.TypeFor[rawBytes]() {
		return object{op.rawType: object{}}
	}
	return object{"application/json": object{"schema": types.of(t, request)}}
}

var (
	executionEvents = map[string]reflect.Type{
		client.EventStarted:  reflect.TypeFor[client.Started](),
		client.EventStdout:   reflect.TypeFor[client.Chunk](),
		client.EventStderr:   reflect.TypeFor[client.Chunk](),
		client.EventDisplay:  reflect.TypeFor[client.Bundle](),
		client.EventToolCall: reflect.TypeFor[client.ToolCall](),
		client.EventResult:   reflect.TypeFor[client.Result](),
		client.EventProblem:  reflect.TypeFor[client.Problem](),
	}
	watchEvents = map[string]reflect.Type{
		client.EventStarted: reflect.TypeFor[map[string]string](),
		client.EventChange:  reflect.TypeFor[client.FileChange](),
		client.EventProblem: reflect.TypeFor[client.Problem](),
	}
)

func describeEvents(types schemas, events map[string]reflect.Type) object {
	data := object{}
	for name, t := range events {
		data[name] = types.of(t, false)
	}
	return object{"schema": object{"type": "string"}, "x-event-data": data}
}

func (op operation) parameters() []object {
	parameters := []object{}
	add := func(in, name, kind, description string) {
		parameters = append(parameters, object{
			"in": in, "name": name, "required": in == "path", "schema": object{"type": kind}, "description": description,
		})
	}
	for _, name := range []string{"id", "process"} {
		if strings.Contains(op.path, "{"+name+"}") {
			add("path", name, "string", "As the server gave it.")
		}
	}
	if strings.Contains(op.path, "{port}") {
		add("path", "port", "integer", "On the sandbox's loopback.")
	}
	if strings.Contains(op.path, "{path...}") {
		add("path", "path", "string", "Relative to the workspace, or absolute with its first slash sent as %2F. Other slashes may be sent as they are.")
	}
	for _, p := range op.query {
		add("query", p.name, p.kind, p.description)
	}
	if op.paged {
		add("query", "limit", "integer", "Entries on a page: "+strconv.Itoa(usualPage)+" unless given, at most "+strconv.Itoa(largestPage)+".")
		add("query", "cursor", "string", "The next_cursor of the page before.")
	}
	if !op.public {
		add("header", client.HeaderSubject, "string", "The end user for whom the token's holder acts.")
	}
	if op.idempotent {
		add("header", client.HeaderIdempotencyKey, "string", "The request outlives a disconnect, and its repeat gets the first answer.")
	}
	return parameters
}
