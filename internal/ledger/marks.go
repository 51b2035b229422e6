package engine

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/receipt"
)

// inFlight is what the store's note of a running call holds.
type inFlight struct {
	Requested receipt.Requested `json:"requested"`
	Started   time.Time         `json:"started_at"`
}

// mark notes in the store that the call is running, unless it is over.
func (x *execution) mark(ctx context.Context) error {
	x.marking.Lock()
	defer x.marking.Unlock()
	if x.over || x.engine.config.Store == nil {
		return nil
	}
	config := &x.engine.config
	running := store.Running{
		Execution: x.id, Sandbox: x.asked.Sandbox, Holder: config.Replica, Owner: x.call.Owner,
		ExpiresAt: time.Now().Add(seconds(x.asked.Limits.TimeoutSeconds) + time.Hour),
	}
	if x.sandbox != nil {
		running.ExpiresAt = running.ExpiresAt.Add(config.Bounds.MaxTTL)
	}
	var err error
	if running.Facts, err = json.Marshal(inFlight{x.asked, x.seen.Admitted}); err != nil {
		return err
	}
	x.marked = true
	return config.Store.PutRunning(context.WithoutCancel(ctx), running)
}

// unmark returns the id of the note to delete, if there is one.
func (x *execution) unmark() string {
	x.marking.Lock()
	defer x.marking.Unlock()
	if x.over = true; x.marked {
		return x.id
	}
	return ""
}
