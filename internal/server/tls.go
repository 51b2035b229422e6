package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

const rereadCertificate = 2 * time.Second

// certificate serves a key pair from files, and picks up a renewed one.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mutex   sync.Mutex
	current tls.Certificate
	readAt  time.Time
}

// newTLS returns nil if the configuration has no certificate.
func newTLS(config *Config, log *slog.Logger) (*tls.Config, error) {
	if config.TLSCert == "" && config.TLSKey == "" {
		return nil, nil
	}
	if config.TLSCert == "" || config.TLSKey == "" {
		return nil, errors.New("TLS needs both tls-cert and tls-key")
	}
	c := &certificate{certFile: config.TLSCert, keyFile: config.TLSKey, log: log}
	if err := c.read(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: c.get}, nil
}

func (c *certificate) read() error {
	c.readAt = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("reading the TLS certificate %s with its key %s: %w", c.certFile, c.keyFile, err)
	}
	c.current = pair
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Since(c.readAt) > rereadCertificate {
		if err := c.read(); err != nil {
			c.log.Warn("keeping the old TLS certificate", "error", err)
		}
	}
	current := c.current
	return &current, nil
}
