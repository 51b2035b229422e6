package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

func (x *execution) runOneShot(ctx context.Context) (*client.Result, error) {
	e := x.engine
	seat, err := x.stageOneShot(ctx)
	if errors.Is(err, errDiedEarly) {
		seat, err = x.stageOneShot(ctx)
	}
	if err != nil {
		return nil, err
	}
	n := x.newEntry(seat)
	n.Observed.Fresh = true
	x.start()
	outcome, err := x.exec(ctx, seat, false)
	e.leaveSeat(seat, err)
	if err = cmp.Or(err, x.fault(ctx, &outcome)); err != nil {
		failure := x.failure(n, err)
		if e.record(ctx, failure) != nil {
			return nil, err
		}
		return nil, withReceipt(explain(err), failure)
	}
	result := x.conclude(n, outcome, x.outputsOfOneShot(), 0, false)
	if err := e.record(ctx, n); err != nil {
		return nil, err
	}
	result.Receipt = n.envelope
	return result, nil
}

// stageOneShot returns a new sandbox that has the call's files.
func (x *execution) stageOneShot(ctx context.Context) (*seat, error) {
	e := x.engine
	env, err := e.catalog.lookup(ctx, x.asked.Environment)
	if err != nil {
		return nil, err
	}
	spec := box.Spec{State: box.OneShot, Limits: boxLimits(x.asked.Limits), Preloaded: x.guest.WantsPreload(e.config.Preload)}
	seat, err := e.takeSeat(ctx, x.call.Owner, env, spec)
	if err != nil {
		return nil, err
	}
	if err = x.putInputs(ctx, seat); err == nil && x.feed != nil && e.config.Route != nil {
		err = x.mark(ctx) // so that a cancel can find this replica
	}
	if err != nil {
		e.leaveSeat(seat, err)
		return nil, diedEarly(err)
	}
	return seat, nil
}

func (x *execution) putInputs(ctx context.Context, seat *seat) error {
	if len(x.inputs) == 0 {
		return nil
	}
	changes := make([]workspace.Change, len(x.inputs))
	for i, in := range x.inputs {
		changes[i].Entry = File{Path: in.Path, Size: in.Size, Mode: workspace.FileMode}
	}
	return seat.write(ctx, changes, x.openInput(nil))
}

// outputsOfOneShot returns the files that differ from the call's own.
func (x *execution) outputsOfOneShot() *outputs {
	out := new(outputs)
	if len(x.sink.changes) == 0 {
		return out
	}
	given := make(map[string]string, len(x.inputs))
	for _, in := range x.inputs {
		given[in.Path] = in.SHA256
	}
	for _, c := range x.sink.changes {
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
