package kubernetes

import (
	"crypto/ed25519"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/internal/environment"
)

const (
	port = "7400"
	// keyLine begins the one line that a healthy Pod logs.
	keyLine     = "sealbox box, public key "
	maxGreeting = 4 << 20
)

// keepAlive ends a connection within half a minute of its peer's node vanishing.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}

// A task is what the server wants of a Pod.
type task string

const (
	taskDescribe task = "describe" // report the image's environment, and exit
	taskPlain    task = "plain"    // be the orchestrator
	taskShared   task = "shared"   // make a box of namespaces, and relay to it
)

// An order is the first message on a Pod's connection, and an answer the
// second. After them the connection is the box's channel.
type order struct {
	Version  string `json:"version"` // of sealbox; both ends must have the same
	Task     task   `json:"task"`
	Python   string `json:"python"`
	GuestUID uint32 `json:"guest_uid"`
}

type answer struct {
	Error       string                   `json:"error,omitempty"`
	Environment *environment.Environment `json:"environment,omitempty"`
	Walls       []string                 `json:"walls,omitempty"`
	GuestUID    uint32                   `json:"guest_uid,omitempty"`
	Seccomp     []byte                   `json:"seccomp,omitempty"` // for the Pod's architecture
	Protections []string                 `json:"protections,omitempty"`
}

func send(w io.Writer, message any) error {
	text, err := json.Marshal(message)
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	return err
}

// receive reads not a byte past the message.
func receive(r io.Reader, message any) error {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return err
	}
	if size > maxGreeting {
		return fmt.Errorf("a greeting of %d bytes is too long", size)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return err
	}
	return json.Unmarshal(text, message)
}

func parseKey(text string) (ed25519.PublicKey, bool) {
	key, err := hex.DecodeString(text)
	return key, err == nil && len(key) == ed25519.PublicKeySize
}

// keyInLog finds the key that a Pod printed. No guest exists yet to print another.
func keyInLog(log string) (ed25519.PublicKey, bool) {
	for line := range strings.Lines(log) {
		if text, found := strings.CutPrefix(line, keyLine); found {
			return parseKey(strings.TrimSpace(text))
		}
	}
	return nil, false
}
