package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// NoProxy has the variables that keep a server from using the machine's proxy.
var NoProxy = []string{"HTTP_PROXY=", "http_proxy=", "HTTPS_PROXY=", "https_proxy="}

// ClearProxy is NoProxy for the test's own process.
func ClearProxy(t testing.TB) {
	for _, pair := range NoProxy {
		t.Setenv(strings.TrimSuffix(pair, "="), "")
	}
}

// StartTLS serves on loopback, with a certificate for some names. It signs itself, and is returned as PEM.
func StartTLS(handler http.Handler, names ...string) (server *httptest.Server, certificate []byte) {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]}, DNSNames: names, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der := Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	server = httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	server.StartTLS()
	return server, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// EchoFlags let a server's sandboxes reach echo.test, a host on loopback that answers with its header X-Key.
var EchoFlags = sync.OnceValue(func() []string {
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "key=", r.Header.Get("X-Key")) }))
	AtExit(host.Close)
	return []string{"--allow", "echo.test", "--resolve", "echo.test:80=" + host.Listener.Addr().String()}
})
