package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/mirror"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/server"
)

// serveFlags are the service's settings. The engine has the defaults of its
// own, so those stay zero here and are named in the help.
type serveFlags struct {
	engine    engineFlags
	server    server.Config
	logLevel  slog.Level
	logFormat string

	preload      []string
	usual, most  limitFlags
	code, inline size
	bounds       engine.Bounds
	budget       engine.Budget
	quotas       admission.Quotas
	pool         pool.Sizes
	egress       egress.Config
	sources      mirror.Sources
}

func (f *serveFlags) add(cmd *cobra.Command) {
	flags, s := cmd.Flags(), &f.server
	flags.SortFlags = false
	flags.StringVar(&s.Listen, "listen", "127.0.0.1:8080", "the `ADDR` to listen on")
	f.engine.add(cmd)
	flags.StringSliceVar(&f.preload, "preload", nil, "`MODULES` to import ahead of need, or none (default: those of "+strings.Join(guest.DefaultPreload(), ",")+" that are installed)")
	s.Database.AddFlags(flags)
	flags.BoolVar(&s.Database.Sync, "sync", true, "reply only when the commit is on the disk; with --sync=false a power cut loses the last ones")
	periodVar(flags, &s.Retention, "retention", 0, "how long receipts are kept, such as 30d (default: for ever)")
	flags.StringVar(&s.TLSCert, "tls-cert", "", "a PEM `FILE` with the certificate chain")
	flags.StringVar(&s.TLSKey, "tls-key", "", "a PEM `FILE` with its private key")
	flags.Var(&s.PreviewDomain, "preview-domain", "also serve sandboxes' ports to browsers, each on a host below this `NAME`, such as localhost")

	flags.Var((*ruleList)(&f.egress.Allow), "allow", "let callers ask for a way out to what matches this "+allowUsage+" (default: none)")
	resolveVar(cmd, &f.egress)
	sourcesVar(cmd, &f.sources)
	flags.Var((*size)(&f.egress.MaxTransfer), "max-transfer", "the most that a sandbox may send and receive, from one call to the next (default 10 GiB)")
	periodVar(flags, &f.egress.Idle, "connection-idle", 0, "after which a sandbox's silent connection to a host is closed (default 10m)")

	f.usual, f.most = limitFlags{}, limitFlags{}
	for _, l := range limits.All {
		f.usual.add(flags, l, l.Setting, "the usual "+l.About, l.Default, false)
		f.most.add(flags, l, "max-"+l.Setting, "the greatest "+l.About, l.Max, false)
	}
	flags.Var(&f.code, "max-code", "the greatest size of a call's code (default 4 MiB)")
	flags.Var(&f.inline, "max-inline", "the greatest size of the files in a request, of its stdin, and of the files in a result (default 100 MiB)")
	periodVar(flags, &f.bounds.TTL, "ttl", 0, "the usual life of a sandbox (default 1h)")
	periodVar(flags, &f.bounds.MaxTTL, "max-ttl", 0, "the greatest life of a sandbox, from now (default 14d)")
	periodVar(flags, &f.bounds.AnswerTTL, "idempotency-ttl", 0, "how long the answer to an Idempotency-Key is kept (default 24h)")

	b := &f.budget
	flags.Var((*size)(&b.Memory), "total-memory", "the memory of the server and all sandboxes (default: all that the machine or the cgroup has free)")
	flags.Var((*size)(&b.TenantMemory), "tenant-memory", "the memory of one tenant's sandboxes (default: all that other tenants leave of their equal shares)")
	flags.Var((*size)(&b.Disk), "total-disk", "the disk space of all tenants (default: all that is free)")
	flags.Var((*size)(&b.TenantDisk), "tenant-disk", "the disk space of one tenant's files, and as much again for its receipts (default: three quarters of what others leave)")
	flags.Var((*size)(&b.TenantReceipts), "tenant-receipts", "the space of one tenant's receipts (default: as tenant-disk; on PostgreSQL with no setting for the disk, 10 GiB)")
	flags.Float64Var(&b.CPUs, "total-cpus", 0, "the processors that all sandboxes can use (default: all)")
	flags.Float64Var(&b.TenantCPUs, "tenant-cpus", 0, "the processors that one tenant's can use (default: all that other tenants leave of their equal shares)")
	periodVar(flags, &b.Background, "background-cpu", 0, "the processor time that a sandbox with no cpu_seconds may use between calls, before it is frozen (default 5m)")
	q, p := &f.quotas, &f.pool
	flags.IntVar(&q.Slots, "slots", 0, "calls that run at once while the processors are busy (default: 4 for each)")
	flags.IntVar(&q.Running, "max-running", 0, "calls that run at once while they are not (default 128, or 32 if each needs a box)")
	flags.IntVar(&q.Queue, "max-queue", 0, "calls that may wait; more get 429 (default 1024)")
	flags.IntVar(&q.TenantRunning, "tenant-running", 0, "one tenant's running calls (default 96, or 24 if each needs a box)")
	flags.IntVar(&q.TenantQueue, "tenant-queue", 0, "one tenant's waiting calls (default 512)")
	flags.IntVar(&q.TenantSandboxes, "tenant-sandboxes", 0, "one tenant's kept sandboxes (default 4096)")
	flags.IntVar(&p.Warm, "warm-boxes", 0, "unused boxes kept ready (default 1, or 2 if each sandbox needs one)")
	flags.IntVar(&p.MaxBoxes, "max-boxes", 0, "boxes in all (default 256)")
	flags.IntVar(&p.MaxIdle, "max-idle-boxes", 0, "used boxes kept with nothing in them (default 16)")
	periodVar(flags, &p.Idle, "idle", 0, "after which an idle box is reclaimed (default 5m)")

	flags.Var((*size)(&s.Memory), "server-memory", "the server's own memory for connections, requests and replies (default: a fourth of the machine's, at most 8 GiB)")
	periodVar(flags, &s.ClientTimeout, "client-timeout", 10*time.Second, "how long a client may stall while sending; six times that while reading")
	periodVar(flags, &s.DrainDelay, "drain-delay", 0, "how long after SIGTERM calls are still taken, while /readyz fails")
	periodVar(flags, &s.DrainTimeout, "drain-timeout", 45*time.Second, "how long running calls then get to finish")
	flags.TextVar(&f.logLevel, "log-level", slog.LevelInfo, "the `LEVEL`: debug (a line for each request), info, warn or error")
	choiceVar(flags, &f.logFormat, "log-format", "text", "the `FORMAT`: text or json")
	flags.StringVar(&s.MetricsListen, "metrics-listen", "", "move /metrics to this `ADDR`, and serve /debug/pprof/ there")
	flags.StringVar(&s.OTLPEndpoint, "otlp-endpoint", "", "send traces to the OTLP/HTTP collector at this `URL`")
	flags.StringVar(&s.ReplicaListen, "replica-listen", "", "the `ADDR` at which other replicas reach this one")
	flags.StringVar(&s.ReplicaKey, "replica-key", "", "a `FILE` with the secret that the replicas share")
}

// resolve completes the flags from variables and the config file, and checks them.
func (f *serveFlags) resolve(cmd *cobra.Command) (err error) {
	flags := cmd.Flags()
	pythonGiven, envGiven := flags.Changed("python"), flags.Changed("env")
	if err := server.Resolve(flags, flags); err != nil {
		return err
	}
	switch {
	case pythonGiven:
		f.engine.env = ""
	case !envGiven && f.engine.python != "" && f.engine.env != "":
		return errors.New("the settings name both python and env: keep one")
	}
	if most := f.bounds.MaxTTL; most > 0 && f.bounds.TTL > most {
		return errors.New("ttl cannot be above max-ttl")
	}
	mayBeZero := []string{"retention", "drain-delay", "drain-timeout", "max-queue", "tenant-queue", "warm-boxes"}
	flags.VisitAll(func(flag *pflag.Flag) {
		value := flag.Value.String()
		switch {
		case !flag.Changed || !slices.Contains([]string{"int", "float64", "duration"}, flag.Value.Type()):
		case strings.HasPrefix(value, "-"):
			err = fmt.Errorf("%s cannot be negative", flag.Name)
		case value == "0" && !slices.Contains(mayBeZero, flag.Name):
			err = fmt.Errorf("%s must be above zero", flag.Name)
		}
	})
	return usageError(cmd, err)
}

// apply puts the settings into an engine's configuration.
func (f *serveFlags) apply(cmd *cobra.Command, config *engine.Config) {
	config.Defaults, config.Max = f.usual.limits(), f.most.limits()
	config.Budget, config.Bounds, config.Quotas, config.Pool = f.budget, f.bounds, f.quotas, f.pool
	config.Egress, config.Sources = f.egress, f.sources
	config.Bounds.CodeBytes, config.Bounds.InlineBytes = int64(f.code), int64(f.inline)
	for name, count := range map[string]*int{"max-queue": &config.Quotas.Queue, "tenant-queue": &config.Quotas.TenantQueue, "warm-boxes": &config.Pool.Warm} {
		if cmd.Flags().Changed(name) && *count == 0 {
			*count = -1 // the engine's way to say none
		}
	}

	if cmd.Flags().Changed("preload") {
		for _, module := range f.preload {
			if module = strings.TrimSpace(module); module != "" && !strings.EqualFold(module, "none") {
				config.Preload = append(config.Preload, module)
			}
		}
		return
	}
	config.Preload = guest.DefaultPreload()
}
