package server

import (
	"log/slog"
	"time"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/keys"
)

// Config sets a server up. docs/operations.md describes the settings.
type Config struct {
	// Engine lacks only what the server adds: the store, the replicas and metrics.
	Engine  engine.Config
	Keys    *keys.Ring
	Version string
	Log     *slog.Logger

	Home        string // the data folder
	Database    Database
	DatabaseKey string        // its file
	Retention   time.Duration // of receipts; 0 for ever

	Memory int64 // for connections, requests and replies; 0 for a share of the machine's

	Listen          string
	TLSCert, TLSKey string
	ClientTimeout   time.Duration
	PreviewDomain   api.PreviewDomain

	ReplicaListen, ReplicaKey string

	MetricsListen string // empty to serve /metrics with the API
	OTLPEndpoint  string

	DrainDelay, DrainTimeout time.Duration
}
