package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// A Scope is the owners whose things a caller may list, describe and end.
type Scope = store.Scope

func scopeName(scope Scope) string {
	switch {
	case scope.AllTenants:
		return client.ScopeServer
	case scope.AllSubjects:
		return client.ScopeTenant
	}
	return client.ScopeOwner
}

// Activity reports a scope's kept sandboxes and running calls, on every replica.
func (e *Engine) Activity(ctx context.Context, scope Scope) (client.ActivityReport, error) {
	if e.config.Store == nil {
		return client.ActivityReport{}, errNoLedger
	}
	all, err := sandbox.Inventory(ctx, e.config.Store, e.sandboxes.BlobDir, scope)
	if err != nil {
		return client.ActivityReport{}, problem.Explain(err)
	}
	found, err := e.askAll(ctx, Question{Verb: verbList, Scope: scope})
	for i := range all {
		addUse(&all[i], found.InUse[all[i].ID])
	}
	all = append(all, found.Calls...)
	slices.SortFunc(all, func(a, b client.Activity) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), strings.Compare(a.ID, b.ID))
	})
	return client.ActivityReport{Activity: all, Scope: scopeName(scope), Unreached: found.Unreached}, err
}

func addUse(a *client.Activity, used sandbox.InUse) {
	a.CPUMS, a.MemoryBytes, a.DiskBytes = a.CPUMS+milliseconds(used.CPU), used.Memory, max(a.DiskBytes, used.Files)
}

// Execution describes a call of a scope's that is under way.
func (e *Engine) Execution(ctx context.Context, scope Scope, id string) (client.Activity, error) {
	found, err := e.askAll(ctx, Question{Verb: verbList, Scope: scope})
	if i := slices.IndexFunc(found.Calls, func(call client.Activity) bool { return call.ID == id }); i >= 0 {
		return found.Calls[i], nil
	}
	return client.Activity{}, cmp.Or[error](err, found.doubt(), problem.NotFound(nil, "no such execution is under way; one that has ended has a receipt"))
}

// listHere returns what this replica alone knows of a scope.
func (e *Engine) listHere(scope Scope) Findings {
	found := Findings{InUse: e.sandboxes.InUse(scope)}
	e.mu.Lock()
	calls := slices.Collect(maps.Values(e.calls))
	e.mu.Unlock()
	for _, x := range calls {
		who, asked := x.call.Principal, &x.job.Asked
		// A pause or a fork queues as a call does, with no state, and a process's start is over at once.
		if !scope.Covers(who.Owner) || asked.State == "" || x.beside {
			continue
		}
		call := client.Activity{
			ID: x.job.ID, Kind: client.KindOneShot, Tenant: who.Tenant, Subject: who.Subject, Sandbox: asked.Sandbox,
			State: string(asked.State), Status: client.Queued,
			CreatedAt: x.registered.UTC().Truncate(time.Millisecond), AgeSeconds: time.Since(x.registered).Truncate(time.Millisecond).Seconds(),
		}
		if asked.Sandbox != "" {
			call.Kind = client.KindCall
		} else if x.batch != nil {
			call.Kind, call.CPUMS = client.KindGrading, milliseconds(time.Duration(x.batch.cpu.Load()))
		}
		if x.hasSlot.Load() {
			call.Status = client.Running
			addUse(&call, found.InUse[cmp.Or(asked.Sandbox, call.ID)])
		}
		found.Calls = append(found.Calls, call)
	}
	return found
}

// Usage reports what a scope's owners have used.
func (e *Engine) Usage(ctx context.Context, scope Scope, period client.Period) (client.UsageReport, error) {
	if e.config.Store == nil {
		return client.UsageReport{}, errNoLedger
	}
	report, err := StoredUsage(ctx, e.config.Store, scope, period)
	return report, problem.Wrap(err)
}

// StoredUsage is Usage with no engine, as the store has it all.
func StoredUsage(ctx context.Context, db *store.Store, scope Scope, period client.Period) (client.UsageReport, error) {
	report := client.UsageReport{Usage: []client.OwnerUsage{}, Scope: scopeName(scope), Since: period.Since.UTC().Truncate(store.UsageStep)}
	if !period.Until.IsZero() {
		report.Until = period.Until.UTC().Add(store.UsageStep - 1).Truncate(store.UsageStep)
	}
	totals, err := db.Totals(ctx, scope, report.Since, report.Until)
	for _, t := range totals {
		if t != (store.Total{Owner: t.Owner}) {
			report.Usage = append(report.Usage, client.OwnerUsage{
				Tenant: t.Owner.Tenant, Subject: t.Owner.Subject, Calls: t.Calls, CPUMS: float64(t.CPU) / 1000, WallMS: float64(t.Wall) / 1000, Sandboxes: t.Sandboxes,
			})
		}
	}
	return report, err
}
