package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// These tests face a server that lies. test/cli has those with a real one.

type vectors struct {
	Keys                string
	Documents, Receipts map[string]string
	Requests            []struct {
		Name, Document, Sandbox, Subject, Field string
		Request                                 Request
	}
}

func loadVectors(t *testing.T) (v vectors) {
	data, err := os.ReadFile("../receipt/testdata/vectors.json")
	if err == nil {
		err = json.Unmarshal(data, &v)
	}
	if err != nil || len(v.Requests) == 0 {
		t.Fatalf("the vectors are incomplete: %v", err)
	}
	return v
}

func (v vectors) client(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	keys, _ := receipt.ParseKeys([]byte(v.Keys))
	c, err := New(server.URL, Options{Token: "t", Keys: keys})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func answer(contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		_, _ = io.WriteString(w, body)
	}
}

func TestRequestVectors(t *testing.T) {
	v := loadVectors(t)
	for _, c := range v.Requests {
		_, err := v.client(t, answer("application/json", v.Documents[c.Document])).WithSubject(c.Subject).Do(t.Context(), c.Request, Call{Sandbox: c.Sandbox})
		mismatch, ok := errors.AsType[*receipt.MismatchError](err)
		if c.Field == "" && err != nil || c.Field != "" && (!ok || mismatch.Field != c.Field || !errors.Is(err, ErrUnverified)) {
			t.Errorf("%s: got %v, want the field %q", c.Name, err, c.Field)
		}
	}
}

func TestEachCallHasItsOwnNonce(t *testing.T) {
	if a, b := prepare(Request{}, "").Nonce, prepare(Request{}, "").Nonce; a == b {
		t.Errorf("two calls have the nonce %q", a)
	}
	v := loadVectors(t)
	_, err := v.client(t, answer("application/json", v.Documents["plain"])).Run(t.Context(), Request{Code: "print(1+1)"})
	if !errors.Is(err, ErrUnverified) || !strings.Contains(err.Error(), "nonce") {
		t.Errorf("a replay gave %v", err)
	}
}

func TestStreams(t *testing.T) {
	v := loadVectors(t)
	result := "event: result\ndata: " + v.Documents["plain"] + "\n\n"
	for stream, want := range map[string]string{
		": hello\r\n\r\nevent: stdout\r\ndata: {\"text\":\"2\"}\r\n\r\n" + result: "<nil>",
		"event: stdout\ndata: {\"text\":\"3\"}\n\n" + result:                      "streamed stdout differs",
		"event: stdout\ndata: {\"text\":\"2\"}\n\n":                               "ended without a result",
		"event: problem\ndata: {\"code\":\"unavailable\"}\n\n":                    "(unavailable)",
	} {
		var stdout strings.Builder
		_, err := v.client(t, answer(eventStream, stream)).Do(t.Context(), Request{Code: "print(1+1)", Nonce: "n-1"}, Call{Stdout: &stdout})
		if !strings.Contains(fmt.Sprint(err), want) || err == nil && stdout.String() != "2\n" {
			t.Errorf("got %v and %q, want %s", err, &stdout, want)
		}
	}
}

func TestAnotherReceiptIsRefused(t *testing.T) {
	v := loadVectors(t)
	c := v.client(t, answer("application/json", v.Receipts["plain"]))
	if _, err := c.Receipt(t.Context(), receipt.Digest(nil)); !errors.Is(err, ErrUnverified) {
		t.Errorf("by id: %v", err)
	}
	if _, err := c.ExecutionReceipt(t.Context(), "e2"); !errors.Is(err, ErrUnverified) {
		t.Errorf("by execution: %v", err)
	}
}

func TestProblemsAndRedirects(t *testing.T) {
	c := loadVectors(t).client(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			http.Redirect(w, r, "/elsewhere", http.StatusSeeOther)
			return
		}
		w.Header().Set("Retry-After", "3")
		http.Error(w, `{"code":"busy"}`, http.StatusTooManyRequests)
	})
	_, err := c.Environments(t.Context())
	if p, ok := errors.AsType[*Problem](err); !ok || p.Code != CodeBusy || p.RetryAfter != 3*time.Second {
		t.Errorf("got %v", err)
	}
	_, err = c.Run(t.Context(), Request{})
	if p, ok := errors.AsType[*Problem](err); !ok || p.Status != http.StatusSeeOther {
		t.Errorf("a redirect gave %v", err)
	}
}

func TestAnotherCwdIsRefused(t *testing.T) {
	v := loadVectors(t)
	_, err := v.client(t, answer("application/json", v.Documents["plain"])).Run(t.Context(), Request{Code: "print(1+1)", Nonce: "n-1", Cwd: "src"})
	if mismatch, ok := errors.AsType[*receipt.MismatchError](err); !ok || mismatch.Field != "cwd" {
		t.Errorf("got %v", err)
	}
}

func TestOutputs(t *testing.T) {
	for want, order := range map[string][]Part{
		"stdout:abc stderr:x display: ":         nil,
		"stdout:a display: stderr:x stdout:bc ": {{Type: "stdout", Bytes: 1}, {Type: "display"}, {Type: "stderr", Bytes: 1}, {Type: "stdout", Bytes: 2}},
		"display: stderr:x stdout:abc ":         {{Type: "display"}, {Type: "display"}, {Type: "new", Bytes: 1}, {Type: "stderr", Bytes: 9}},
	} {
		var got string
		for output := range (&Execution{Result: &Result{Stdout: "abc", Stderr: "x", Displays: []Bundle{{}}, Order: order}}).Outputs() {
			got += output.Type + ":" + string(output.Bytes) + " "
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
