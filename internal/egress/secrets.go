package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"
)

// MaxSecret is the most bytes in a secret's value.
const MaxSecret = 16 << 10

// A Secret is set as a header on requests to one host. No guest is given it.
type Secret struct {
	Host   string `json:"host"` // HOST, on any port, or HOST:PORT
	Header string `json:"header"`
	Value  string `json:"value"`
}

// framing are the headers that say where a request goes or ends.
var framing = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Trailer", "Te", "Upgrade", "Expect", "Keep-Alive", "Proxy-Authorization"}

// Check says what is wrong with a secret, without quoting its value.
func (s Secret) Check() error {
	switch rule, err := ParseRule(s.Host); {
	case err != nil, rule.wildcard(), rule.service():
		return fmt.Errorf("a secret is for one HOST or HOST:PORT, which %.80q is not", s.Host)
	case !httpguts.ValidHeaderFieldName(s.Header), slices.Contains(framing, http.CanonicalHeaderKey(s.Header)):
		return fmt.Errorf("%.80q is not a header that a secret can be", s.Header)
	case s.Value == "", len(s.Value) > MaxSecret, !httpguts.ValidHeaderFieldValue(s.Value):
		return errors.New("a secret's value must be one line of text, of up to 16 KiB")
	}
	return nil
}

func (s Secret) isFor(to Target) bool {
	rule, err := ParseRule(s.Host)
	return err == nil && rule.Host == to.Host && (rule.Port == 0 || rule.Port == to.Port)
}

// An Authority signs the certificates that guests are shown for hosts with secrets. Only guests trust it.
type Authority struct {
	PEM string

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority derives one from 32 secret bytes, so that all replicas have the same.
func NewAuthority(seed []byte) (*Authority, error) {
	seed = slices.Clone(seed)
	seed[0] &= 0x7f // and so it is below the curve's order
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), seed)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "sealbox egress"},
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2120, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key) // with no randomness, the signature is the same too
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &Authority{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), certificate, key}, err
}

// impersonate ends a guest's TLS as a host would.
func (a *Authority) impersonate(guest net.Conn, host string) net.Conn {
	return tls.Server(guest, &tls.Config{
		NextProtos: []string{"http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return a.certify(host) },
	})
}

func (a *Authority) certify(host string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"sealbox"}}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, a.certificate, key.Public(), a.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
