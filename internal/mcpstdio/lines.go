package mcpstdio

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/sealbox-dev/sealbox/internal/usertext"
)

// lastReplies is how long the requests under way have, once the client has closed its end.
const lastReplies = 5 * time.Second

// lines stands between stdio and the SDK, which would end the session, and so
// the variables, at one bad line, and would drop its replies at the input's end.
type lines struct {
	in     *bufio.Reader
	unread []byte

	mu      sync.Mutex
	out     io.Writer
	waiting map[jsonrpc.ID]bool
}

func newLines(in io.Reader, out io.Writer) *lines {
	return &lines{in: bufio.NewReader(in), out: out, waiting: map[jsonrpc.ID]bool{}}
}

func (l *lines) Read(p []byte) (int, error) {
	for len(l.unread) == 0 {
		line, err := l.in.ReadBytes('\n')
		if line = bytes.TrimSpace(usertext.Decode(line)); len(line) > 0 && l.admit(line) {
			l.unread = append(line, '\n')
		} else if err != nil {
			for deadline := time.Now().Add(lastReplies); l.isBusy() && time.Now().Before(deadline); {
				time.Sleep(10 * time.Millisecond)
			}
			return 0, err
		}
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

// admit notes a request, or answers a line that is no message.
func (l *lines) admit(line []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	refusal := `{"code":-32700,"message":"the line is not JSON"}`
	if json.Valid(line) {
		message, err := jsonrpc.DecodeMessage(line)
		if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
			l.waiting[request.ID] = true
		}
		if err == nil {
			return true
		}
		refusal = `{"code":-32600,"message":"the line is not one JSON-RPC message"}`
	}
	_, _ = io.WriteString(l.out, `{"jsonrpc":"2.0","id":null,"error":`+refusal+"}\n") // a client that has gone ends the input too
	return false
}

// Write is given one whole message.
func (l *lines) Write(message []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var reply struct{ ID any }
	if json.Unmarshal(message, &reply) == nil {
		id, _ := jsonrpc.MakeID(reply.ID)
		delete(l.waiting, id)
	}
	return l.out.Write(message)
}

func (l *lines) isBusy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiting) > 0
}

func (*lines) Close() error { return nil }
