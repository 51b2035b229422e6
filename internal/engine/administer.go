package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// This file has what a caller may do to all in its scope, though it be another owner's.

// SandboxOwner returns whom to act as in order to describe or end a sandbox of a scope's.
func (e *Engine) SandboxOwner(ctx context.Context, scope Scope, id string) (Principal, error) {
	if !scope.AllSubjects && !scope.AllTenants {
		return Principal{Owner: scope.Owner}, nil
	}
	record, err := e.sandboxes.Stored(ctx, id)
	if err == nil && !scope.Covers(record.Owner) {
		err = problem.ErrNoSandbox
	}
	if err != nil {
		return Principal{}, problem.Explain(err)
	}
	return Principal{Owner: record.Owner}, nil
}

// SnapshotOwner is SandboxOwner for a snapshot of a tenant's.
func (e *Engine) SnapshotOwner(ctx context.Context, scope Scope, id string) (Principal, error) {
	owner := Principal{Owner: scope.Owner}
	found, err := e.sandboxes.Snapshot(ctx, scope.Tenant, owner.subject(scope.AllSubjects), id)
	if err != nil {
		return Principal{}, problem.Explain(err)
	}
	owner.Subject = found.Info().Subject
	return owner, nil
}

// EndSandbox is DeleteSandbox for any of a scope's.
func (e *Engine) EndSandbox(ctx context.Context, scope Scope, id string) error {
	if scope.AllTenants { // with no token, the request could not be forwarded
		if found, err := e.askAll(ctx, Question{Verb: verbDelete, Scope: scope, ID: id}); err != nil || found.Ended {
			return err
		}
	}
	owner, err := e.SandboxOwner(ctx, scope, id)
	if err != nil {
		return err
	}
	return e.DeleteSandbox(ctx, owner, id)
}

// deleteHere deletes a sandbox if this replica is its holder.
func (e *Engine) deleteHere(ctx context.Context, scope Scope, id string) (deleted bool, err error) {
	record, err := e.sandboxes.Stored(ctx, id)
	if errors.Is(err, problem.ErrNoSandbox) {
		return false, nil
	}
	if err != nil || record.Holder != e.config.Replica || !scope.Covers(record.Owner) {
		return false, err
	}
	return true, e.DeleteSandbox(ctx, Principal{Owner: record.Owner}, id)
}

// Cancel ends a call of a scope's, whose result then says so. It does nothing to one that has already ended.
func (e *Engine) Cancel(ctx context.Context, scope Scope, execution string) error {
	found, err := e.askAll(ctx, Question{Verb: verbCancel, Scope: scope, ID: execution})
	if err != nil || found.Ended {
		return err
	}
	if err := e.elsewhere(ctx, scope, execution); err == nil || problem.Of(err).Code != client.CodeNotFound {
		return err
	}
	return cmp.Or(found.doubt(), noExecution())
}

func (e *Engine) cancelHere(scope Scope, execution string) bool {
	x := e.callHere(scope, execution)
	if x != nil {
		x.cancel(context.Canceled)
	}
	return x != nil
}

// Checkpoint has every replica save its memory sandboxes' variables, for a backup.
func (e *Engine) Checkpoint(ctx context.Context) error {
	found, err := e.askAll(ctx, Question{Verb: verbCheckpoint})
	return cmp.Or(err, found.doubt())
}

// turnPatience is how long a checkpoint waits for a sandbox's calls.
const turnPatience = 5 * time.Second

func (e *Engine) checkpointHere(ctx context.Context) {
	var saving sync.WaitGroup
	for _, s := range e.sandboxes.Held() {
		if s.Interpreting() {
			saving.Go(func() { e.checkpoint(ctx, s.Owner(), s.ID) })
		}
	}
	saving.Wait()
}

// checkpoint leaves a sandbox that it cannot save as it was, which the backup then sees.
func (e *Engine) checkpoint(ctx context.Context, owner store.Owner, id string) {
	_, err := with(ctx, e, Principal{Owner: owner}, id, func(s *sandbox.Sandbox) (any, error) {
		patience, cancel := context.WithTimeout(ctx, turnPatience)
		defer cancel()
		if err := s.Turn.Take(patience); err != nil {
			return nil, err
		}
		defer s.Turn.Release()
		return nil, s.Checkpoint(ctx)
	})
	if err != nil {
		e.config.Log.InfoContext(ctx, "a sandbox's variables were not saved for a backup", "sandbox", id, "error", err)
	}
}
