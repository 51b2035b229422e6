package store

import (
	"context"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Commit is a receipt and all that changes with it.
type Commit struct {
	Receipt Receipt

	// These count if the receipt names a sandbox.
	Epoch    int64  // the fence: what the caller believes the sandbox's epoch
	Previous string // and its head to be
	Progress Progress
	Files    workspace.Delta
	// Whole says that Files is the whole manifest, and replaces the deltas before it.
	Whole bool
	// Variables, if set, replace the sandbox's saved ones.
	Variables *workspace.Variables
	// MakesRoom lets the commit use what is held back for a full disk.
	MakesRoom bool

	Finished string  // the execution that is no longer Running, if set
	Answer   *Answer // is stored, if set
}

// Growth is about the bytes that a commit adds to its sandbox's rows. Rewriting a manifest adds none.
func (c *Commit) Growth() (bytes int64) {
	if !c.Whole {
		bytes = c.Files.Size()
	}
	if c.Variables != nil && len(*c.Variables) > 0 {
		for _, key := range (*c.Variables)[len(*c.Variables)-1].Keys {
			bytes += int64(len(key))
		}
	}
	return bytes
}

// Commit stores all of c or none of it, and returns ErrConflict if the fence
// fails. Ending ctx does not stop it.
func (s *Store) Commit(ctx context.Context, c *Commit) error {
	if c.Receipt.Sandbox == "" && c.Finished == "" && c.Answer == nil {
		return s.change(ctx, ErrConflict, insertReceipt, c.Receipt.columns()...)
	}
	delta, err := encodeDelta(c.Files)
	if err != nil {
		return err
	}
	kind := ordinary
	if c.MakesRoom {
		kind = urgent
	}
	return s.writeWith(ctx, kind, func(db session) (err error) {
		if c.Receipt.Sandbox != "" {
			err = c.changeSandbox(db, delta)
		}
		if err == nil {
			_, err = db.exec(insertReceipt, c.Receipt.columns()...)
		}
		if err == nil && c.Finished != "" {
			_, err = db.exec(`DELETE FROM running WHERE execution = $1`, c.Finished)
		}
		if err == nil && c.Answer != nil {
			_, err = db.exec(upsertAnswer, c.Answer.columns()...)
		}
		return err
	})
}

func (c *Commit) changeSandbox(db session, delta []byte) error {
	id, p := c.Receipt.Sandbox, c.Progress
	err := db.fenced(id, `UPDATE sandboxes SET head = $4, sequence = $5, generation = $6, live = $7, lost = $8, paused = $9, cpu_us = cpu_us + $10
		WHERE id = $1 AND epoch = $2 AND head = $3`,
		c.Epoch, c.Previous, p.Head, p.Sequence, p.Generation, p.Live, p.Lost, p.Paused, c.Receipt.Used.CPU.Microseconds())
	if err == nil && c.Whole {
		_, err = db.exec(deleteDeltas, id)
	}
	if err == nil && delta != nil {
		_, err = db.exec(insertDelta, id, p.Sequence, delta)
	}
	if err == nil && c.Variables != nil {
		err = db.putVariables(id, *c.Variables)
	}
	return err
}
