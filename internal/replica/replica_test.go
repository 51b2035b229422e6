package replica

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

const secret = "0123456789abcdef0123456789abcdef"

func listen(t *testing.T, address, key string) (*Node, error) {
	file := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(file, []byte(key), 0o600); err != nil {
		t.Fatal(err)
	}
	return Listen(address, file, slog.New(slog.DiscardHandler))
}

// testReplica has a door that reads ?peek= bytes of the body before it asks
// about the holder, and then describes the request.
type testReplica struct {
	*Node
	url      string
	holder   atomic.Value // what the store says
	requests atomic.Int64
	serve    http.HandlerFunc // in place of the description
}

func start(t *testing.T, address, key string) *testReplica {
	t.Helper()
	node, err := listen(t, address, key)
	if err != nil {
		t.Fatal(err)
	}
	r := &testReplica{Node: node}
	r.holder.Store(node.Name())
	handler := node.Wrap(r)
	go func() { _ = node.Serve(handler) }()
	public := httptest.NewServer(handler)
	r.url = public.URL
	t.Cleanup(func() { public.Close(); r.stop() })
	return r
}

func (r *testReplica) stop() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	r.Shutdown(ctx)
}

func (r *testReplica) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.requests.Add(1)
	digest := sha256.New()
	peek, _ := strconv.ParseInt(request.URL.Query().Get("peek"), 10, 64)
	_, _ = io.CopyN(digest, request.Body, peek)
	if err := r.Route(request.Context(), r.holder.Load().(string)); err != nil {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "the door's refusal", http.StatusServiceUnavailable)
		return
	}
	if r.serve != nil {
		r.serve(w, request)
		return
	}
	_, _ = io.Copy(digest, request.Body)
	fmt.Fprintf(w, "%s %s %s %s tls=%t %x", r.Name(), request.Host, request.RequestURI, request.Header["Sealbox-Subject"], request.TLS != nil, digest.Sum(nil))
}

func pair(t *testing.T) (front, back *testReplica) {
	front, back = start(t, "127.0.0.1:0", secret), start(t, "127.0.0.1:0", "\uFEFF"+secret+"\r\n")
	front.holder.Store(back.Name())
	return front, back
}

func post(t *testing.T, url string, body io.Reader) (*http.Response, string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, body)
	request.Host = "sealbox.test"
	request.Header["Sealbox-Subject"] = []string{""}
	request.Header.Set(headerPing, "a client's, and ignored")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response, string(text)
}

func TestTheHolderGetsTheRequestAsItCame(t *testing.T) {
	front, back := pair(t)
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{0, 1, inMemory, 3 * inMemory} {
		body := make([]byte, size)
		_, _ = random.Read(body)
		for _, peek := range []int{0, size / 2, size, size + 1} {
			for _, reader := range []io.Reader{bytes.NewReader(body), struct{ io.Reader }{bytes.NewReader(body)}} {
				uri := fmt.Sprintf("/a%%2Fb//c%%20d?odd=1;2&peek=%d", peek)
				response, got := post(t, front.url+uri, reader)
				if want := fmt.Sprintf("%s sealbox.test %s [] tls=false %x", back.Name(), uri, sha256.Sum256(body)); got != want {
					t.Errorf("%d bytes in a %T:\n got %s\nwant %s", size, reader, got, want)
				}
				if response.Header.Get("Retry-After") != "" {
					t.Error("a header of the dropped answer was sent")
				}
			}
		}
	}
}

func TestEventsFlowBackAndADisconnectFlowsOn(t *testing.T) {
	front, back := pair(t)
	cancelled := make(chan struct{})
	back.serve = func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "started")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		close(cancelled)
	}
	response, err := http.Post(front.url+"?peek=9", "text/plain", strings.NewReader("code"))
	if err != nil {
		t.Fatal(err)
	}
	if line, _ := bufio.NewReader(response.Body).ReadString('\n'); line != "started\n" {
		t.Errorf("got %q", line)
	}
	response.Body.Close()
	<-cancelled
}

func wantRefusal(t *testing.T, url string) {
	t.Helper()
	response, text := post(t, url, nil)
	if response.StatusCode != http.StatusServiceUnavailable || text != "the door's refusal\n" || response.Header.Get("Retry-After") != "1" {
		t.Errorf("got %s, %v, %q", response.Status, response.Header, text)
	}
}

func TestARequestIsForwardedOnce(t *testing.T) {
	front, back := pair(t)
	back.holder.Store(front.Name())
	wantRefusal(t, front.url)
	if front.requests.Load() != 1 || back.requests.Load() != 1 {
		t.Errorf("handled %d and %d times", front.requests.Load(), back.requests.Load())
	}
}

func TestAHolderThatFailsMidwayYieldsTheDoorsOwnError(t *testing.T) {
	front, back := pair(t)
	back.serve = func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	wantRefusal(t, front.url)
}

func TestOnlyAHolderThatIsGoneIsTakenOver(t *testing.T) {
	takesOver := func(t *testing.T, front *testReplica) {
		testkit.Eventually(t, func() error {
			if _, text := post(t, front.url, nil); !strings.HasPrefix(text, front.Name()) {
				return fmt.Errorf("got %q", text)
			}
			return nil
		})
	}
	t.Run("stopped", func(t *testing.T) {
		front, back := pair(t)
		post(t, front.url, nil)
		back.stop()
		takesOver(t, front)
	})
	t.Run("restarted at the same address", func(t *testing.T) {
		front, back := pair(t)
		back.stop()
		again := start(t, back.listener.Addr().String(), secret)
		takesOver(t, front)
		if again.requests.Load() != 0 {
			t.Error("a request reached a replica that it was not meant for")
		}
	})
	t.Run("nobody", func(t *testing.T) {
		front, _ := pair(t)
		front.holder.Store("")
		takesOver(t, front)
	})
	t.Run("there, with another key", func(t *testing.T) {
		front, back := start(t, "127.0.0.1:0", secret), start(t, "127.0.0.1:0", secret+"2")
		front.holder.Store(back.Name())
		wantRefusal(t, front.url)
		if back.requests.Load() != 0 {
			t.Error("a request crossed between replicas with different keys")
		}
	})
}

func TestTheReplicasPortRefusesAClientWithoutTheKey(t *testing.T) {
	r := start(t, "127.0.0.1:0", secret)
	request, _ := http.NewRequest(http.MethodGet, "https://"+r.listener.Addr().String(), nil)
	request.Header.Set(headerHolder, r.Name())
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	if response, err := transport.RoundTrip(request); err == nil {
		t.Errorf("got %s", response.Status)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for _, c := range []struct{ address, key, want string }{
		{"127.0.0.1:0", "short\n", "openssl rand"},
		{":0", secret, "cannot reach"},
		{"nonsense", secret, "missing port"},
	} {
		if _, err := listen(t, c.address, c.key); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q with key %q: %v", c.address, c.key, err)
		}
	}
}
