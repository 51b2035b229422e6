// Package replica lets several servers share one store, so that any of them
// answers any request.
//
// The store names each sandbox's holder. Before the engine touches a sandbox it
// asks Node.Route, which either lets it go on, taking the sandbox over from a
// holder that is gone, or makes it fail. Node.Wrap then drops the door's answer
// and forwards the request, as it came, to the holder. No door knows of this.
//
// Nothing here needs to be right for results to be right: the store refuses
// the writes of a replica that is no longer the holder.
package replica

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/internal/kube"
	"github.com/sealbox-dev/sealbox/internal/pinned"
	"github.com/sealbox-dev/sealbox/internal/usertext"
)

// The headers of a request from one replica to another.
const (
	headerHolder = "Sealbox-Holder"    // whom it is meant for
	headerPlain  = "Sealbox-Plaintext" // the client did not use TLS
	headerPing   = "Sealbox-Ping"      // it is a replica's own: it asks whether the holder is there, or a question
)

const minKeyBytes = 32

// A Node is this process among the replicas.
type Node struct {
	name      string
	log       *slog.Logger
	listener  net.Listener
	server    *http.Server
	transport *http.Transport
	// unshared gives each request a connection, as one whose body nobody reads would hold up all others on it.
	unshared *http.Transport
	peers    peers
	answer   http.HandlerFunc // see Answering
}

// Listen opens the port that other replicas forward to. They must be able to
// reach the address as it is written, and have the same secret in keyFile.
func Listen(address, keyFile string, log *slog.Logger) (*Node, error) {
	secure, err := sharedTLS(keyFile)
	if err != nil {
		return nil, err
	}
	at, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the address for other replicas: %w", err)
	}
	if at.IP == nil || at.IP.IsUnspecified() {
		return nil, fmt.Errorf("other replicas cannot reach %q: name one of this machine's addresses", address)
	}
	listener, err := net.ListenTCP("tcp", at)
	if err != nil {
		return nil, fmt.Errorf("listening for other replicas: %w", err)
	}
	self := holder{run: rand.Text(), address: listener.Addr().String()}
	// Pings notice a machine that vanishes in the middle of a long call.
	liveness := &http.HTTP2Config{SendPingTimeout: 5 * time.Second, PingTimeout: 10 * time.Second}
	forwarding := *liveness
	forwarding.MaxReceiveBufferPerStream = answerWindow
	n := &Node{
		log:      log,
		listener: listener,
		server: &http.Server{
			TLSConfig:         secure.Clone(),
			HTTP2:             liveness,
			ReadHeaderTimeout: 10 * time.Second,
			ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		},
		transport: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
			TLSClientConfig:     secure,
			TLSHandshakeTimeout: 10 * time.Second,
			ForceAttemptHTTP2:   true,
			HTTP2:               &forwarding,
			DisableCompression:  true,
			IdleConnTimeout:     time.Minute,
		},
	}
	n.unshared = &http.Transport{
		DialContext: n.transport.DialContext, TLSClientConfig: secure.Clone(), TLSHandshakeTimeout: n.transport.TLSHandshakeTimeout,
		DisableCompression: true, IdleConnTimeout: n.transport.IdleConnTimeout, MaxIdleConnsPerHost: 32,
	}
	n.peers = peers{transport: n.transport, log: log, known: map[string]*finding{}}
	if pod, ok := kube.Self(); ok {
		self.pod, self.podUID = pod.Name, pod.UID
		if n.peers.pods, err = kube.Connect(pod.Namespace); err != nil {
			listener.Close()
			return nil, err
		}
	}
	n.name = self.String()
	return n, nil
}

// sharedTLS derives the one key pair that all replicas have, and expect.
func sharedTLS(keyFile string) (*tls.Config, error) {
	secret, err := os.ReadFile(keyFile)
	if err != nil {
		return nil, fmt.Errorf("reading the replicas' key: %w", err)
	}
	secret = bytes.TrimSpace(usertext.Decode(secret))
	if len(secret) < minKeyBytes {
		return nil, fmt.Errorf("the replicas' key in %s is under %d bytes: make one with `openssl rand -hex 32`", keyFile, minKeyBytes)
	}
	seed, err := hkdf.Key(sha256.New, secret, nil, "sealbox replicas 1", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	return pinned.Config(key, key.Public().(ed25519.PublicKey))
}

// Name is what the store calls this process when it holds something.
func (n *Node) Name() string { return n.name }

// Serve answers other replicas until Shutdown. A request that it passes to
// handler is never forwarded again.
func (n *Node) Serve(handler http.Handler) error {
	n.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.TrimSpace(r.Header.Get(headerHolder)) != strings.TrimSpace(n.name): // HTTP/1.1 trims a header
			w.WriteHeader(http.StatusMisdirectedRequest)
		case r.Header.Get(headerPing) == pingQuestion && n.answer != nil:
			n.answer(w, r)
		case r.Header.Get(headerPing) != "":
			w.WriteHeader(http.StatusNoContent)
		default:
			r = r.WithContext(context.WithValue(r.Context(), fromPeerKey{}, true))
			if r.Header.Get(headerPlain) != "" {
				r.TLS = nil
			}
			handler.ServeHTTP(w, r)
		}
	})
	if err := n.server.ServeTLS(n.listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type fromPeerKey struct{}

// Shutdown closes the port, which tells the others that this replica is gone.
// So it comes after the engine has drained.
func (n *Node) Shutdown(ctx context.Context) {
	if n.server.Shutdown(ctx) != nil {
		n.server.Close()
	}
	n.listener.Close()
	n.transport.CloseIdleConnections()
	n.unshared.CloseIdleConnections()
}

// ErrElsewhere reaches a client only if its request could not be forwarded.
var ErrElsewhere = errors.New("the replica that holds this did not answer; try again")

// Route returns nil if this replica is to serve what the store says is held by
// name: because it is the holder, or because that one is gone.
func (n *Node) Route(ctx context.Context, name string) error {
	trip, _ := ctx.Value(tripKey{}).(*trip)
	other, isReplica := parseHolder(name)
	if name == n.name || !isReplica || n.peers.gone(ctx, other) {
		if trip != nil {
			trip.stay()
		}
		return nil
	}
	if trip != nil {
		trip.divert(other)
	}
	return ErrElsewhere
}
