package native

import (
	"encoding/json"
	"math/rand"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/quick"

	"github.com/sealbox-dev/sealbox/client"
)

var refusedBodies = map[string]string{
	`{"code": "1"`:                         "not JSON",
	`{"code": "1"} {}`:                     "not JSON",
	`null`:                                 "must be a JSON object",
	`["code"]`:                             "must be a JSON object",
	"{\"code\": \"\xff\"}":                 "not UTF-8",
	`{"code": 1}`:                          "code must be a string, not number",
	`{"limits": {"memory_mib": 1.5}}`:      "limits.memory_mib must be an integer",
	`{"cod": "1"}`:                         `unknown field "cod"`,
	`{"Code": "1"}`:                        `unknown field "Code"`,
	`{"limits": {"memory": 1}}`:            `unknown field "limits.memory"`,
	`{"files": [{"path": "a", "x": [1]}]}`: `unknown field "files.x"`,
	`{"code": "a", "\u0063ode": "b"}`:      `"code" is given twice`,
	`{"env": {"A": "1", "A": "2"}}`:        `"env.A" is given twice`,
	`{"env": {"A": null}}`:                 `"env.A" is null`,
	`{"args": ["a", null]}`:                "args holds null",
	`{"stdin_base64": [1]}`:                "stdin_base64 must be a string",
	`{"stdin_base64": "!"}`:                "base64",
	`{"code": "\ud800"}`:                   "half a surrogate pair",
	`{"code": "\ud800\n"}`:                 "half a surrogate pair",
	`{"code": "\udc00\ud800"}`:             "half a surrogate pair",
}

func TestLaxJSONIsRefusedByName(t *testing.T) {
	for body, want := range refusedBodies {
		if _, err := decodeStrictly([]byte(body), new(client.Request)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", body, err, want)
		}
	}
}

func TestJSONAsPeopleSaveIt(t *testing.T) {
	var got client.Request
	given, err := readJSON(httptest.NewRequest("POST", "/", strings.NewReader("\ufeff {\r\n"+`"code": "\\ud800 \ud83d\ude00\"", "stdin": null,`+"\r\n"+`"limits": {"processes": 2 } }`+"\r\n")), 1000, &got)
	want := client.Request{Code: `\ud800 😀"`, Limits: client.Limits{Processes: 2}}
	if err != nil || !reflect.DeepEqual(got, want) || given["code"] == nil || given["stdin"] != nil {
		t.Fatalf("got %+v, %v, %v", got, given, err)
	}
}

func TestEveryEncodedRequestIsAccepted(t *testing.T) {
	err := quick.Check(func(request client.Request) bool {
		body, _ := json.Marshal(request)
		_, err := decodeStrictly(body, new(client.Request))
		return err == nil
	}, &quick.Config{Rand: rand.New(rand.NewSource(1))})
	if err != nil {
		t.Fatal(err)
	}
}

func FuzzDecodeStrictly(f *testing.F) {
	for body := range refusedBodies {
		f.Add([]byte(body))
	}
	f.Add([]byte(`{"code": "1", "files": [{"path": "a", "content_base64": "AA=="}], "inline_files": true, "env": {}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		given, err := decodeStrictly(body, new(client.Request))
		var members map[string]any
		if err == nil && json.Unmarshal(body, &members) == nil && len(members) != len(given) {
			t.Fatalf("saw the fields %v in %s", given, body)
		}
	})
}

func BenchmarkDecodeStrictly(b *testing.B) {
	body := []byte(`{"code": "print(1+1)", "nonce": "7f3a", "limits": {"timeout_seconds": 5}}`)
	for b.Loop() {
		if _, err := decodeStrictly(body, new(client.Request)); err != nil {
			b.Fatal(err)
		}
	}
}
