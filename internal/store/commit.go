package store

import (
	"context"
	"database/sql"
	"time"
)

// File is an entry of a sandbox's manifest.
type File struct {
	Path               string
	Size               int64
	SHA256, Blob       string
	Executable, Folder bool
	ModTime            time.Time
}

// Commit is a receipt and all that changes with it.
type Commit struct {
	Receipt Receipt

	// These count if the receipt names a sandbox.
	Epoch    int64  // the fence: what the caller believes the sandbox's epoch
	Previous string // and its head to be
	Progress Progress
	Remove   []string // exact paths; applied before Put
	Put      []File

	Finished string  // the execution that is no longer Running, if set
	Answer   *Answer // is stored, if set
}

// Commit stores all of c or none of it, and returns ErrConflict if the fence
// fails. Ending ctx does not stop it.
func (s *Store) Commit(ctx context.Context, c *Commit) error {
	if c.Receipt.Sandbox == "" && c.Finished == "" && c.Answer == nil {
		return s.change(ctx, ErrConflict, insertReceipt, c.Receipt.columns()...)
	}
	deletesFiles := len(c.Remove) > 0 && len(c.Put) == 0 && c.Receipt.Execution == ""
	return s.writeOrRescue(ctx, deletesFiles, func(db session) (err error) {
		if c.Receipt.Sandbox != "" {
			err = c.changeSandbox(db)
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

func (c *Commit) changeSandbox(db session) error {
	id, p := c.Receipt.Sandbox, c.Progress
	err := db.fenced(id, `UPDATE sandboxes SET head = $4, sequence = $5, generation = $6, live = $7, lost = $8
		WHERE id = $1 AND epoch = $2 AND head = $3`,
		c.Epoch, c.Previous, p.Head, p.Sequence, p.Generation, p.Live, p.Lost)
	if err != nil {
		return err
	}
	for _, path := range c.Remove {
		if _, err := db.exec(`DELETE FROM files WHERE sandbox = $1 AND path = $2`, id, path); err != nil {
			return err
		}
	}
	for _, f := range c.Put {
		_, err := db.exec(`INSERT INTO files (sandbox, `+fileColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
			ON CONFLICT (sandbox, path) DO UPDATE SET size = excluded.size, sha256 = excluded.sha256, blob = excluded.blob,
				executable = excluded.executable, folder = excluded.folder, modified_at = excluded.modified_at`,
			id, f.Path, f.Size, f.SHA256, f.Blob, f.Executable, f.Folder, millis(f.ModTime))
		if err != nil {
			return err
		}
	}
	return nil
}

const fileColumns = `path, size, sha256, blob, executable, folder, modified_at`

// Files lists a sandbox's manifest, in the order of its paths' bytes.
func (s *Store) Files(ctx context.Context, sandbox string) ([]File, error) {
	return list(ctx, s, scanFile, `SELECT `+fileColumns+` FROM files WHERE sandbox = $1 ORDER BY path`, sandbox)
}

func scanFile(rows *sql.Rows) (f File, err error) {
	var modified int64
	err = rows.Scan(&f.Path, &f.Size, &f.SHA256, &f.Blob, &f.Executable, &f.Folder, &modified)
	f.ModTime = fromMillis(modified)
	return f, err
}
