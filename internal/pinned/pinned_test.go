package pinned_test

import (
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/pinned"
)

func TestEachEndTakesOnlyTheKeyThatItExpects(t *testing.T) {
	serverPublic, server, _ := ed25519.GenerateKey(nil)
	clientPublic, client, _ := ed25519.GenerateKey(nil)
	_, stranger, _ := ed25519.GenerateKey(nil)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()

	shake := func(server, client ed25519.PrivateKey) (serverErr, clientErr error) {
		serverConfig, _ := pinned.Config(server, clientPublic)
		clientConfig, _ := pinned.Config(client, serverPublic)
		accepted := make(chan error)
		go func() {
			conn, err := listener.Accept()
			if err == nil {
				err = tls.Server(conn, serverConfig).Handshake()
				conn.Close()
			}
			accepted <- err
		}()
		conn, err := tls.Dial("tcp", listener.Addr().String(), clientConfig)
		if err == nil {
			defer conn.Close()
			_, _ = io.Copy(io.Discard, conn)
		}
		return <-accepted, err
	}

	if serverErr, clientErr := shake(server, client); serverErr != nil || clientErr != nil {
		t.Errorf("the right keys: %v, %v", serverErr, clientErr)
	}
	if err, _ := shake(server, stranger); !errors.Is(err, pinned.ErrStranger) {
		t.Errorf("a strange client: %v", err)
	}
	if _, err := shake(stranger, client); !errors.Is(err, pinned.ErrStranger) {
		t.Errorf("a strange server: %v", err)
	}
}
