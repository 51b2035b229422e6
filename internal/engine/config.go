package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Config sets an engine up. Backend, Environment and Signer are required. Any
// other field's zero value is its default.
type Config struct {
	Backend box.Backend // the engine closes it
	Signer  Signer
	Policy  Policy

	// Environment is the one that a request gets if it names none, or "default".
	Environment *environment.Environment
	// EnvironmentDir holds the named environments. It may be empty.
	EnvironmentDir string
	// Preload lists modules for a second zygote in each box to import.
	Preload []string
	// CacheDir keeps what makes a box start faster.
	CacheDir string

	// Store is the ledger. Without one there are only one-shots, nothing is
	// recorded, and nothing is started ahead of need.
	Store Ledger
	// BlobDir keeps workspaces and the answers to idempotency keys. It is
	// required with a Store, and replicas share it.
	BlobDir string

	Defaults client.Limits // of a call or a sandbox that names none
	Max      client.Limits // the most that one may name; never below Defaults
	Bounds   Bounds
	Quotas   Quotas
	Pool     PoolConfig

	// Replica names this process as the holder of sandboxes and calls. It must
	// be new at each start.
	Replica string
	// Route is asked before anything is done with what a holder has, be that
	// this replica or "". Nil lets the engine go on, taking over if it must. An
	// error ends the operation as unavailable, with nothing done.
	Route func(ctx context.Context, holder string) error

	Log *slog.Logger
	// Observe is told of each call once it has its answer, for metrics and traces.
	Observe func(context.Context, Observation)
}

// A Signer signs receipts, and sets their ids.
type Signer interface {
	Sign(*receipt.Receipt) (receipt.Envelope, error)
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

// Quotas bound what runs and waits. A negative queue is none.
type Quotas struct {
	// Slots is how many calls run at once when they keep the processors busy:
	// four for each. While they do not, more are let in, up to Running.
	Slots           int
	Running         int // 128, or 32 where each needs a box
	Queue           int // 1024
	TenantRunning   int // 96, or 24 where each needs a box
	TenantQueue     int // 512
	TenantSandboxes int // 4096
}

// PoolConfig says how many boxes are kept, and for how long.
type PoolConfig struct {
	// Warm is the count of unused boxes kept ready for the default environment:
	// 1, or 2 where each sandbox needs a box. A negative count is none.
	Warm     int
	MaxBoxes int           // 256
	MaxIdle  int           // used boxes with no sandbox in them: 16
	Idle     time.Duration // after which a box, or a box's copy of a files sandbox, is reclaimed: 5 min
}

const mib = 1 << 20

// DefaultLimits returns the limits of a call on a server with default
// settings. CPU time has no bound of its own.
func DefaultLimits() client.Limits {
	return client.Limits{TimeoutSeconds: 30, MemoryMiB: 1024, Processes: 256, WorkspaceMiB: 1024, WorkspaceEntries: 250_000, OutputBytes: 8 * mib}
}

// DefaultMax returns the most that a call may ask of a server with default settings.
func DefaultMax() client.Limits {
	return client.Limits{TimeoutSeconds: 3600, MemoryMiB: 4096, Processes: 1024, WorkspaceMiB: 4096, WorkspaceEntries: 1_000_000, OutputBytes: 64 * mib}
}

func (c *Config) complete() error {
	switch {
	case c.Backend == nil || c.Environment == nil || c.Signer == nil:
		return errors.New("an engine needs a backend, an environment and a signer")
	case c.Store != nil && c.BlobDir == "":
		return errors.New("an engine with a store needs a folder for blobs")
	}
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	c.Replica = cmp.Or(c.Replica, store.NewID())
	if err := c.completeLimits(); err != nil {
		return err
	}

	b := &c.Bounds
	b.CodeBytes, b.InlineBytes = cmp.Or(b.CodeBytes, 4*mib), cmp.Or(b.InlineBytes, 100*mib)
	b.MaxTTL = cmp.Or(b.MaxTTL, max(b.TTL, 14*24*time.Hour))
	b.TTL, b.AnswerTTL = min(cmp.Or(b.TTL, time.Hour), b.MaxTTL), cmp.Or(b.AnswerTTL, 24*time.Hour)

	running, warm := 128, 1
	if c.Backend.Shape().Capacity == 1 {
		running, warm = 32, 2
	}
	q := &c.Quotas
	q.Slots = cmp.Or(q.Slots, 4*runtime.GOMAXPROCS(0))
	q.TenantRunning = cmp.Or(q.TenantRunning, max(q.Running, running, q.Slots)*3/4)
	q.Running = cmp.Or(q.Running, max(running, q.Slots))
	q.TenantQueue = max(cmp.Or(q.TenantQueue, max(q.Queue, 1024)/2), 0)
	q.Queue = max(cmp.Or(q.Queue, 1024), 0)
	q.TenantSandboxes = cmp.Or(q.TenantSandboxes, 4096)

	p := &c.Pool
	p.MaxBoxes, p.MaxIdle, p.Idle = cmp.Or(p.MaxBoxes, 256), cmp.Or(p.MaxIdle, 16), cmp.Or(p.Idle, 5*time.Minute)
	if p.Warm = max(cmp.Or(p.Warm, warm), 0); c.Store == nil {
		p.Warm = 0
	}
	if min(q.Slots, q.Running, q.TenantRunning, q.TenantSandboxes, p.MaxBoxes, p.MaxIdle) < 0 ||
		min(b.CodeBytes, b.InlineBytes) < 0 || min(b.TTL, b.AnswerTTL, p.Idle) < 0 {
		return errors.New("a quota, a bound or a pool's size is negative")
	}
	return nil
}

// completeLimits lets a stated default raise the built-in maximum, and a stated
// maximum lower the built-in default.
func (c *Config) completeLimits() error {
	if err := checkLimits(c.Defaults, c.Max, "the maximum"); err != nil {
		return fmt.Errorf("the default limits: %w", err)
	}
	if err := checkLimits(c.Max, client.Limits{}, ""); err != nil {
		return fmt.Errorf("the maximum limits: %w", err)
	}
	ceiling, d := DefaultMax(), c.Defaults
	c.Max = fill(c.Max, client.Limits{
		TimeoutSeconds:   max(ceiling.TimeoutSeconds, d.TimeoutSeconds),
		MemoryMiB:        max(ceiling.MemoryMiB, d.MemoryMiB),
		Processes:        max(ceiling.Processes, d.Processes),
		WorkspaceMiB:     max(ceiling.WorkspaceMiB, d.WorkspaceMiB),
		WorkspaceEntries: max(ceiling.WorkspaceEntries, d.WorkspaceEntries),
		OutputBytes:      max(ceiling.OutputBytes, d.OutputBytes),
	})
	c.Defaults = fill(d, Clamp(DefaultLimits(), c.Max))
	return nil
}
