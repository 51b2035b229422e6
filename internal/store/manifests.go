package store

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/gob"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A manifest is stored as a series of deltas, a row each. So a commit is one
// statement however many files it changes, and a path may have any bytes.
const (
	insertDelta  = `INSERT INTO manifests (sandbox, sequence, delta) VALUES ($1, $2, $3)`
	deleteDeltas = `DELETE FROM manifests WHERE sandbox = $1`
)

// encodeDelta returns nil for one that changes nothing.
func encodeDelta(delta workspace.Delta) ([]byte, error) {
	if delta.Len() == 0 {
		return nil, nil
	}
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(delta)
	return encoded.Bytes(), err
}

// Files returns the deltas of a sandbox's manifest, oldest first.
func (s *Store) Files(ctx context.Context, sandbox string) ([]workspace.Delta, error) {
	return list(ctx, s, scanDelta, `SELECT delta FROM manifests WHERE sandbox = $1 ORDER BY sequence`, sandbox)
}

func scanDelta(rows *sql.Rows) (delta workspace.Delta, err error) {
	var encoded sql.RawBytes
	if err = rows.Scan(&encoded); err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&delta)
	}
	return delta, err
}

// moveFilesToManifests converts schema version 1, which had a row for each entry.
func moveFilesToManifests(db session) error {
	var sandboxes []string
	err := db.each(`SELECT DISTINCT sandbox FROM files`, nil, func(rows *sql.Rows) error {
		sandboxes = append(sandboxes, "")
		return rows.Scan(&sandboxes[len(sandboxes)-1])
	})
	for i := 0; err == nil && i < len(sandboxes); i++ {
		err = moveFilesOf(db, sandboxes[i])
	}
	if err == nil {
		_, err = db.exec(`DROP TABLE files`)
	}
	return err
}

func moveFilesOf(db session, sandbox string) error {
	var delta workspace.Delta
	const query = `SELECT path, size, sha256, blob, executable, folder, modified_at FROM files WHERE sandbox = $1`
	err := db.each(query, []any{sandbox}, func(rows *sql.Rows) error {
		entry := workspace.Entry{Mode: workspace.FileMode}
		var executable, folder bool
		var modified int64
		err := rows.Scan(&entry.Path, &entry.Size, &entry.SHA256, &entry.Blob, &executable, &folder, &modified)
		if entry.ModTime = fromMillis(modified); executable || folder {
			entry.Mode = 0o755
		}
		if folder {
			entry.Kind = workspace.Folder
		}
		delta.Put = append(delta.Put, entry)
		return err
	})
	if err != nil {
		return err
	}
	encoded, err := encodeDelta(delta)
	if err == nil {
		_, err = db.exec(insertDelta, sandbox, 0, encoded)
	}
	return err
}
