package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/mirror"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// Config sets an engine up. Backend, Environment and Signer are required. Any
// other field's zero value is its default.
type Config struct {
	Backend box.Backend // the engine closes it
	Signer  ledger.Signer
	Policy  Policy

	// Environment is the one that a request gets if it names none, or "default".
	Environment *environment.Environment
	// EnvironmentDir holds the named environments. It may be empty.
	EnvironmentDir string
	// Preload lists libraries for a second zygote in each box to import. With any, a third has standard modules for gradings.
	Preload []string
	// CacheDir keeps what makes a box start faster.
	CacheDir string

	// Without a Store there are only one-shots, nothing is recorded, and no box is started ahead of need.
	Store *store.Store
	// Commit takes the place of the Store's, for a test that has it fail.
	Commit func(context.Context, *store.Commit) error
	// BlobDir keeps files and the answers to idempotency keys. It is required
	// with a Store, and replicas share it.
	BlobDir string

	limits.Server
	Egress  egress.Config
	Sources mirror.Sources // of @pypi and @npm
	Bounds  Bounds
	Budget  Budget
	Quotas  admission.Quotas
	Pool    pool.Sizes

	// Replica names this process as the holder of sandboxes and calls. It must
	// be new at each start.
	Replica string
	// Route is asked before anything is done with what a holder has, be that
	// this replica or "". Nil lets the engine go on, taking over if it must. An
	// error ends the operation as unavailable, with nothing done.
	Route func(ctx context.Context, holder string) error
	// Ask puts a question to the other replicas, if there can be any. unreached has those that did not answer.
	Ask func(context.Context, Question) (answers []Findings, unreached []string, err error)

	Log *slog.Logger
	// Observe is told of each call once it has its answer, for metrics and traces.
	Observe func(context.Context, Observation)
}

// A Policy judges what callers send.
type Policy interface {
	Judge(context.Context, policy.Input) policy.Decision
}

// Bounds are the limits on requests that no request can change.
type Bounds struct {
	CodeBytes   int64         // 4 MiB
	InlineBytes int64         // of files in a request, of stdin, and of files in a result: 100 MiB
	TTL         time.Duration // of a sandbox that names none: 1 h
	MaxTTL      time.Duration // 14 days
	AnswerTTL   time.Duration // how long an idempotency key is remembered: 24 h
}

const mib = 1 << 20

func (c *Config) complete() error {
	switch {
	case c.Backend == nil || c.Environment == nil || c.Signer == nil:
		return errors.New("an engine needs a backend, an environment and a signer")
	case c.Store != nil && c.BlobDir == "":
		return errors.New("an engine with a store needs a folder for blobs")
	case c.Store == nil:
		c.Pool.Warm = -1
	case c.Commit == nil:
		c.Commit = c.Store.Commit
	}
	c.Log, c.Replica = cmp.Or(c.Log, slog.New(slog.DiscardHandler)), cmp.Or(c.Replica, ids.New())

	if err := c.completeEgress(); err != nil {
		return err
	}
	c.Budget.Background = cmp.Or(c.Budget.Background, 5*time.Minute)
	b := &c.Bounds
	b.CodeBytes, b.InlineBytes = cmp.Or(b.CodeBytes, 4*mib), cmp.Or(b.InlineBytes, 100*mib)
	b.MaxTTL = cmp.Or(b.MaxTTL, max(b.TTL, 14*24*time.Hour))
	b.TTL, b.AnswerTTL = min(cmp.Or(b.TTL, time.Hour), b.MaxTTL), cmp.Or(b.AnswerTTL, 24*time.Hour)
	if min(b.CodeBytes, b.InlineBytes) < 0 || min(b.TTL, b.AnswerTTL) < 0 {
		return errors.New("a bound is negative")
	}
	boxForEach := c.Backend.Shape().Capacity == 1
	return cmp.Or(c.Complete(), c.Quotas.Complete(boxForEach), c.Pool.Complete(boxForEach))
}
