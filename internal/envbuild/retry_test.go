//go:build linux

package envbuild

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestRetries(t *testing.T) {
	// An answer is "STATUS RETRY-AFTER", "drop", "cut TEXT" or "ok TEXT". The last one repeats.
	for script, want := range map[string]string{
		"503,502,ok whole":              "200 whole <nil> [500ms 1s]",
		"429 7,ok whole":                "200 whole <nil> [7s]",
		"drop,ok whole":                 "200 whole <nil> [500ms]",
		"cut wh,503,cut w,ok whole":     "200 whole <nil> [500ms 1s 2s]",
		"cut wh,ok other":               "200 wh " + errChanged.Error() + " [500ms]",
		"cut wh":                        "200 wh unexpected EOF [500ms 1s 2s 4s 8s]",
		"503":                           "503  <nil> [500ms 1s 2s 4s 8s]",
		"503 86400":                     "503  <nil> []",
		"503 Fri 01 Jan 2100 00:00:00 ": "503  <nil> []",
		"404":                           "404  <nil> []",
		"401":                           "401  <nil> []",
	} {
		answers := strings.Split(script, ",")
		var asked atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			switch kind, text, _ := strings.Cut(answers[min(int(asked.Add(1)), len(answers))-1], " "); kind {
			case "drop":
				panic(http.ErrAbortHandler)
			case "cut":
				w.Header().Set("Content-Length", "5")
				fmt.Fprint(w, text)
			case "ok":
				fmt.Fprint(w, text)
			default:
				var status int
				testkit.Must(fmt.Sscan(kind, &status))
				w.Header().Set("Retry-After", strings.NewReplacer("Fri", "Fri,", ":00 ", ":00 GMT").Replace(text))
				w.WriteHeader(status)
			}
		}))
		var pauses []time.Duration
		client := http.Client{Transport: &retrier{t.Logf, func(_ context.Context, pause time.Duration) error {
			pauses = append(pauses, pause)
			return nil
		}, http.DefaultTransport}}
		response := testkit.Must(client.Get(server.URL))
		body, err := io.ReadAll(response.Body)
		if got := fmt.Sprintf("%d %s %v %v", response.StatusCode, body, err, pauses); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
		response.Body.Close()
		server.Close()
	}
}

// flaky stands in front of a host. For each path it first answers 503, and then breaks off.
func flaky(t *testing.T, host string) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host})
	var refused, broken sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, again := refused.LoadOrStore(r.URL.Path, true); !again {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if _, again := broken.LoadOrStore(r.URL.Path, true); !again && (strings.Contains(r.URL.Path, "/blobs/") || strings.HasSuffix(r.URL.Path, ".whl")) {
			whole := httptest.NewRecorder()
			proxy.ServeHTTP(whole, r)
			w.Header().Set("Content-Length", fmt.Sprint(whole.Body.Len()))
			_, _ = w.Write(whole.Body.Next(whole.Body.Len() / 2))
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestBuildOutlastsAFlakyIndexAndRegistry(t *testing.T) {
	o := options(t)
	name, wheel := envtest.Wheel("leaf", "1.0", "", "leaf.py=version = 1")
	address := testkit.Must(url.Parse(envtest.Index(t, map[string][]byte{name: wheel})))
	address.Host = flaky(t, address.Host)
	registry, image, _ := strings.Cut(envtest.Pushed(t, envtest.Image(envtest.PythonLayer(t))), "/")
	o.Image, o.Index, o.Pip = flaky(t, registry)+"/"+image, address.String(), []string{"leaf"}
	env, err := Create(t.Context(), o)
	testkit.Check(t, err)
	if got := run(t, o, env, "import leaf; print(leaf.version)"); got != "1" {
		t.Errorf("got %q", got)
	}
}
