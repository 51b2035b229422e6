package engine

import (
	"context"
	"errors"
	"time"

	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// Records are small values of one kind that a door keeps for a principal, such
// as the resources that its protocol has besides sandboxes.
type Records struct {
	store *store.Store
	key   store.RecordKey
}

// Records returns those of a kind.
func (e *Engine) Records(who Principal, kind string) Records {
	return Records{e.config.Store, store.RecordKey{Kind: kind, Owner: who.Owner}}
}

func (r Records) named(name string) store.RecordKey {
	r.key.Name = name
	return r.key
}

// Add keeps a value until a time, or with the zero time for ever.
func (r Records) Add(ctx context.Context, name string, value []byte, expires time.Time) error {
	return problem.Wrap(r.store.AddRecord(ctx, store.Record{RecordKey: r.named(name), Value: value, ExpiresAt: expires}))
}

// Get returns nil if there is no such record.
func (r Records) Get(ctx context.Context, name string) ([]byte, error) {
	record, err := r.store.Record(ctx, r.named(name))
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return record.Value, problem.Wrap(err)
}

// List returns some of those whose names come after one, in order.
func (r Records) List(ctx context.Context, after string, limit int) ([]store.Record, error) {
	records, err := r.store.Records(ctx, r.named(after), limit)
	return records, problem.Wrap(err)
}

// Delete does nothing if there is no such record.
func (r Records) Delete(ctx context.Context, name string) error {
	if err := r.store.DeleteRecord(ctx, r.named(name)); !errors.Is(err, store.ErrNotFound) {
		return problem.Wrap(err)
	}
	return nil
}
