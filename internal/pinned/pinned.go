// Package pinned sets up TLS 1.3 between two peers that already know each
// other's public key, so that no certificate authority is involved.
package pinned

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
)

// ErrStranger is the handshake's error when the peer has another key.
var ErrStranger = errors.New("the peer does not have the expected key")

// Config serves for either end of a connection.
func Config(own ed25519.PrivateKey, peer ed25519.PublicKey) (*tls.Config, error) {
	// The certificate only carries the key: its names and dates are never read.
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, own.Public(), own)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: own}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection takes the place of a chain of trust
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !peer.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrStranger
			}
			return nil
		},
	}, nil
}
