package policy

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
)

func scanner(t *testing.T, settings string, handler http.HandlerFunc) *Policy {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return mustParse(t, denying(`code == "bad"`)+fmt.Sprintf("[webhook]\nurl = '%s/hidden-secret'\n%s", server.URL, settings))
}

func TestWebhookSeesTheWholeCall(t *testing.T) {
	t.Setenv("SCANNER_TOKEN", "sesame")
	requests := make(chan map[string]any, 2)
	policy := scanner(t, "token_env = 'SCANNER_TOKEN'\ntimeout = '1m'", func(w http.ResponseWriter, r *http.Request) {
		var body map[string]any
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil || r.Header.Get("Authorization") != "Bearer sesame" || r.ContentLength < 0 {
			t.Errorf("%v, %v", err, r.Header)
		}
		requests <- body
		fmt.Fprint(w, `{"allow": true, "score": 3}`)
	})
	if got := policy.Judge(t.Context(), Input{Code: "bad"}); got.Rule != "r" || len(requests) != 0 {
		t.Fatalf("rules come first, but got %+v", got)
	}
	in := Input{
		Language: "python", Code: `import a # "`, Stdin: []byte{0xff}, Files: []File{file(`"a`, "1"), file("b", "")},
		Tenant: "t", Subject: "s", State: "none", Environment: "default", Tools: []string{"search"},
	}
	if got := policy.Judge(t.Context(), in); !got.Allowed || got.Digest != policy.Digest() {
		t.Fatalf("%+v", got)
	}
	want := map[string]any{
		"version": 1.0, "policy_sha256": policy.Digest(), "kind": "execution", "tenant": "t", "subject": "s", "state": "none",
		"environment": "default", "language": "python", "code": in.Code, "imports": []any{"a"},
		"filename": "", "args": []any{}, "stdin_base64": "/w==", "env": map[string]any{},
		"allow": []any{}, "secrets": []any{}, "tools": []any{"search"},
		"files": []any{
			map[string]any{"path": `"a`, "size": 1.0, "sha256": in.Files[0].SHA256, "content_base64": "MQ=="},
			map[string]any{"path": "b", "size": 0.0, "sha256": in.Files[1].SHA256, "content_base64": ""},
		},
	}
	if got := <-requests; !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %v\nwant %v", got, want)
	}
}

func TestWebhookFailsClosed(t *testing.T) {
	answer := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/elsewhere" {
				fmt.Fprint(w, `{"allow": true}`)
				return
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		}
	}
	for name, policy := range map[string]*Policy{
		"server error": scanner(t, "", answer(500, `{"allow": true}`)),
		"redirect":     scanner(t, "", answer(302, "")),
		"no verdict":   scanner(t, "", answer(200, `{}`)),
		"wrong type":   scanner(t, "", answer(200, `{"allow": "true"}`)),
		"two verdicts": scanner(t, "", answer(200, `{"allow": true}{"allow": false}`)),
		"endless":      scanner(t, "", answer(200, strings.Repeat(" ", maxWebhookReply)+`{"allow": true}`)),
		"hangs up":     scanner(t, "", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
		"silent": scanner(t, "timeout = '50ms'", func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}),
	} {
		got := policy.Judge(t.Context(), Input{})
		if got.Allowed || !got.Failed || got.Rule != WebhookRule || strings.Contains(got.Reason()+got.Cause.Error(), "hidden-secret") {
			t.Errorf("%s: %+v", name, got)
		}
	}
	got := scanner(t, "timeout = '1m'", answer(200, `{"allow": false, "message": "a miner"}`)).Judge(t.Context(), Input{})
	if got.Allowed || got.Failed || got.Reason() != `refused by the policy rule "webhook": a miner` {
		t.Errorf("%+v", got)
	}
}
