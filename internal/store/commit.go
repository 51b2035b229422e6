package store

import (
	"context"
	"database/sql"
	"time"
)

// File is an entry of a sandbox's manifest.
type File struct {
	Path       string
	Size       int64
	SHA256     string // lower-case hex; empty for a folder
	Executable bool
	Folder     bool
	ModifiedAt time.Time
}

// Commit is all that one step changes. Either part may be nil.
type Commit struct {
	Receipt *Receipt
	Sandbox *SandboxChange
}

// SandboxChange moves a sandbox on, if nobody else has.
type SandboxChange struct {
	ID string

	// The fence: what the caller believes the sandbox to have now.
	Holder string
	Head   string

	Progress Progress
	Remove   []string // exact paths; applied first
	Put      []File
}

// Commit stores all of c or none of it. It returns ErrConflict if the fence
// fails, and ErrNotFound if the sandbox is gone. Ending ctx does not stop it.
func (s *Store) Commit(ctx context.Context, c Commit) error {
	if c.Sandbox == nil && c.Receipt != nil {
		return s.change(ctx, ErrConflict, insertReceipt, c.Receipt.columns()...)
	}
	return s.write(ctx, func(db session) error {
		if c.Sandbox != nil {
			if err := c.Sandbox.apply(db); err != nil {
				return err
			}
		}
		if c.Receipt == nil {
			return nil
		}
		_, err := db.exec(insertReceipt, c.Receipt.columns()...)
		return err
	})
}

func (c *SandboxChange) apply(db session) error {
	p := c.Progress
	err := db.change(ErrConflict, `UPDATE sandboxes
		SET generation = $1, live = $2, state_lost = $3, used = $4, head = $5, sequence = $6, in_flight = $7
		WHERE id = $8 AND holder = $9 AND head = $10`,
		p.Generation, p.Live, p.StateLost, p.Used, p.Head, p.Sequence, p.InFlight, c.ID, c.Holder, c.Head)
	if err != nil {
		return orGone(db, c.ID, err)
	}
	for _, path := range c.Remove {
		if _, err := db.exec(`DELETE FROM files WHERE sandbox = $1 AND path = $2`, c.ID, path); err != nil {
			return err
		}
	}
	for _, f := range c.Put {
		_, err := db.exec(`INSERT INTO files (sandbox, `+fileColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT (sandbox, path) DO UPDATE SET size = excluded.size, sha256 = excluded.sha256,
				executable = excluded.executable, folder = excluded.folder, modified_at = excluded.modified_at`,
			c.ID, f.Path, f.Size, f.SHA256, f.Executable, f.Folder, millis(f.ModifiedAt))
		if err != nil {
			return err
		}
	}
	return nil
}

const fileColumns = `path, size, sha256, executable, folder, modified_at`

// Manifest lists all of a sandbox's files and folders, in the order of their paths' bytes.
func (s *Store) Manifest(ctx context.Context, sandbox string) ([]File, error) {
	return list(ctx, s, scanFile, `SELECT `+fileColumns+` FROM files WHERE sandbox = $1 ORDER BY path`, sandbox)
}

func scanFile(rows *sql.Rows) (f File, err error) {
	var modified int64
	err = rows.Scan(&f.Path, &f.Size, &f.SHA256, &f.Executable, &f.Folder, &modified)
	f.ModifiedAt = fromMillis(modified)
	return f, err
}
