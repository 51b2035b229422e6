package service

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func dig(value any, keys ...string) any {
	for _, key := range keys {
		members, _ := value.(map[string]any)
		value = members[key]
	}
	return value
}

func TestRepliesMatchTheOpenAPIDocument(t *testing.T) {
	c := tenant(t, shared(t))
	text := c.send(t, "GET /api/v1/openapi.json", "")
	text.body = strings.ReplaceAll(text.body, "#/components/schemas/", "#/$defs/")
	document := decode[map[string]any](t, text, 200)
	check := func(route string, got reply) {
		t.Helper()
		method, path, _ := strings.Cut(strings.ReplaceAll(route, "...}", "}"), " ")
		described := dig(document, "paths", path, strings.ToLower(method), "responses", strconv.Itoa(got.status))
		if got.status >= 400 {
			described = dig(document, "components", "responses", "Problem")
		}
		mediaType := got.header.Get("Content-Type")
		content := dig(described, "content", mediaType)
		if described == nil || content == nil && got.body != "" {
			t.Fatalf("%s: the document has no %d of type %q", route, got.status, mediaType)
		}
		if !strings.HasSuffix(mediaType, "json") {
			return
		}
		var schema jsonschema.Schema
		whole := map[string]any{"$defs": dig(document, "components", "schemas"), "allOf": []any{dig(content, "schema")}}
		if err := json.Unmarshal(testkit.Must(json.Marshal(whole)), &schema); err != nil {
			t.Fatal(err)
		}
		if err := testkit.Must(schema.Resolve(nil)).Validate(decode[any](t, got, got.status)); err != nil {
			t.Errorf("%s: %v", route, err)
		}
	}
	for route, prepare := range nativeOwnerCases() {
		if strings.HasPrefix(route, "/") {
			continue // a port, whose replies are the guest's
		}
		p := prepare(t, c)
		check(route, p.send(caller{server: c.server}))
		check(route, p.send(c))
	}
	const run = "POST /api/v1/executions"
	check(run, c.send(t, run, `{"code": "import os\nos.write(1, b'\\xff' * 9)\nopen('f', 'w').close()\ndisplay(1)\n1/0", "limits": {"output_bytes": 4}}`))
}
