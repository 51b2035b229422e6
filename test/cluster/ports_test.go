//go:build cluster && linux

package cluster_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/websocket"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// servePort answers with the path, or on a WebSocket echoes one short message.
const servePort = `
import base64, hashlib, http.server, threading
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if not (key := self.headers["Sec-WebSocket-Key"]):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.path.encode())
            return
        accept = base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n" % accept)
        kind, size, *mask = self.rfile.read(6)
        self.wfile.write(bytes([kind, size - 128, *(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size - 128)))]))
threading.Thread(target=http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever).start()`

// wantPort demands a page and a WebSocket from a sandbox that runs servePort.
func wantPort(t *testing.T, c *client.Client, token, sandbox string) {
	t.Helper()
	said := rand.Text()
	reply, err := c.Fetch(t.Context(), sandbox, 8000, http.MethodGet, said, nil, nil)
	testkit.Check(t, err)
	defer reply.Body.Close()
	if got, err := io.ReadAll(reply.Body); string(got) != "/"+said {
		t.Errorf("the port gave %q and %v", got, err)
	}

	address := c.PortURL(sandbox, 8000, "/")
	config := testkit.Must(websocket.NewConfig("ws"+strings.TrimPrefix(address, "http"), address))
	config.Header.Set("Authorization", "Bearer "+token)
	socket, err := config.DialContext(t.Context())
	testkit.Check(t, err)
	defer socket.Close()
	testkit.Check(t, websocket.Message.Send(socket, said))
	var heard string
	if err := websocket.Message.Receive(socket, &heard); heard != said {
		t.Errorf("the WebSocket gave %q and %v", heard, err)
	}
}

func (r *release) plainPorts(t *testing.T) {
	c := r.service(t)
	sandbox := open(t, c, client.StateMemory)
	defer c.DeleteSandbox(t.Context(), sandbox) //nolint:errcheck // it expires
	expect(t, c, sandbox, "", "")
	if _, err := c.Fetch(t.Context(), sandbox, 8000, http.MethodGet, "/", nil, nil); err == nil || !strings.Contains(err.Error(), "network namespace") {
		t.Errorf("got %v, want a refusal", err)
	}
}

func (r *release) sharedPorts(t *testing.T) {
	both := replicas(t)
	holder := r.replica(t, both[0])
	sandbox := open(t, holder, client.StateMemory)
	defer holder.DeleteSandbox(t.Context(), sandbox) //nolint:errcheck // it expires
	expect(t, holder, sandbox, servePort, "")
	for _, pod := range both {
		wantPort(t, r.replica(t, pod), r.token, sandbox)
	}
}
