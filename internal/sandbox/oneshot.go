package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A oneShot is a call with a new sandbox to itself.
type oneShot struct {
	run
	gateway *egress.Gateway
}

// CheckOneShot refuses a job that no new sandbox has a place for.
func (r *Registry) CheckOneShot(ctx context.Context, job *Job) error {
	if job.IfGeneration != nil && *job.IfGeneration != 1 {
		return problem.Conflict(nil, "a one-shot is a new sandbox, whose generation is 1, not %d, so nothing was run", *job.IfGeneration)
	}
	if len(job.Inputs) > 0 || job.Cwd != "" {
		if err := job.tryInputs(workspace.Load().Edit(), time.Time{}); err != nil {
			return err
		}
	}
	_, err := r.Catalog.Lookup(ctx, job.Asked.Environment)
	return err
}

// OneShot readies a new sandbox for a job that CheckOneShot has passed.
func (r *Registry) OneShot(ctx context.Context, job *Job) (Run, error) {
	o := &oneShot{run: run{Job: job, registry: r, changes: changes{save: job.SaveFile, ignore: job.IgnoreFiles}}}
	o.Asked.Workspace = workspace.EmptyDigest
	err := o.stage(ctx)
	if errors.Is(err, errDiedEarly) {
		err = o.stage(ctx)
	}
	return o, err
}

func (o *oneShot) stage(ctx context.Context) error {
	r := o.registry
	env, err := r.Catalog.Lookup(ctx, o.Asked.Environment)
	if err != nil {
		return err
	}
	owner := store.Owner{Tenant: o.Asked.Tenant, Subject: o.Asked.Subject}
	spec := box.Spec{State: receipt.StateNone, Limits: o.Asked.Limits, Zygote: o.Zygote}
	if o.gateway, err = r.openGateway(owner.Tenant, o.Network, &spec); err != nil {
		return err
	}
	lease, err := r.Pool.Lease(ctx, owner, env, spec, oneShotID(o.ID))
	if err != nil {
		return err
	}
	o.begin(lease)
	o.entry.Observed.Fresh = true
	if len(o.Inputs) > 0 {
		files := make([]workspace.Change, len(o.Inputs))
		for i, in := range o.Inputs {
			files[i].Entry = workspace.Entry{Path: in.Path, Size: in.Size, Mode: workspace.FileMode}
		}
		err = r.write(ctx, lease, files, o.openInput(nil))
	}
	if err == nil && o.Streamed && r.Replicated {
		err = o.mark(ctx, 0)
	}
	if err != nil {
		lease.End(err)
	}
	return diedEarly(err)
}

func (o *oneShot) Exec(ctx context.Context, call guest.Call, out Output) (box.Outcome, error) {
	o.gateway.Permit(o.Network.Rules())
	outcome, err := o.exec(ctx, call, box.Call{Limits: o.Asked.Limits, Dialogue: o.Dialogue}, out)
	o.takeContacts(o.gateway)
	o.lease.End(err)
	return outcome, err
}

func (o *oneShot) Commit(ctx context.Context, conclude func(*ledger.Entry, *Outputs)) (receipt.Envelope, error) {
	conclude(o.entry, o.outputs())
	err := o.registry.Ledger.Record(ctx, o.entry)
	return o.entry.Envelope, err
}

func (o *oneShot) Fail(ctx context.Context, cause error) error {
	if failure := o.entry.Failure(cause); o.registry.Ledger.Record(ctx, failure) == nil {
		return failure.Attach(cause)
	}
	return cause
}

// outputs returns the files that differ from the call's own.
func (o *oneShot) outputs() *Outputs {
	out := &Outputs{interrupted: o.changes.interrupted}
	if len(o.changes.all) == 0 {
		return out
	}
	given := make(map[string]string, len(o.Inputs))
	for _, in := range o.Inputs {
		given[in.Path] = in.SHA256
	}
	for _, c := range o.changes.all {
		switch {
		case c.HasContent() && workspace.Below(c.Path, workspace.Root) && (c.SHA256 != given[c.Path] || c.Executable()):
			out.files = append(out.files, c)
		case c.Op == workspace.Skip && c.Reason != workspace.ReasonSocket && c.Reason != workspace.ReasonFIFO:
			out.skip(c.Path, c.Reason)
			out.lost++
		}
	}
	return out
}
