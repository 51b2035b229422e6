package sandbox

import "context"

// OneShotPair readies two new sandboxes, or neither. Both Runs must be given their Exec.
func (r *Registry) OneShotPair(ctx context.Context, jobs [2]*Job) (runs [2]Run, err error) {
	err = r.Pool.Pair(ctx, func(ctx context.Context) (err error) {
		if runs[0], err = r.OneShot(ctx, jobs[0]); err != nil {
			return err
		}
		if runs[1], err = r.OneShot(ctx, jobs[1]); err != nil {
			runs[0].(*oneShot).lease.End(nil)
		}
		return err
	})
	return runs, err
}
