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

// A storedDelta with a Base stands for the whole manifest of that snapshot, so that a fork's is one small row.
type storedDelta struct {
	Put     []workspace.Entry
	Removed []string
	Base    string
}

// encodeDelta returns nil for one that changes nothing.
func encodeDelta(delta workspace.Delta) ([]byte, error) {
	if delta.Len() == 0 {
		return nil, nil
	}
	return encode(storedDelta{Put: delta.Put, Removed: delta.Removed})
}

func encode(value any) ([]byte, error) {
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(value)
	return encoded.Bytes(), err
}

func scanEncoded[T any](rows *sql.Rows) (value T, err error) {
	var encoded sql.RawBytes
	if err = rows.Scan(&encoded); err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&value)
	}
	return value, err
}

// Files returns the deltas of a sandbox's manifest, oldest first.
func (s *Store) Files(ctx context.Context, sandbox string) (deltas []workspace.Delta, err error) {
	err = s.read(ctx, func(db session) (err error) {
		deltas, err = db.files(sandbox, charged(ctx, scanEncoded[storedDelta], storedDelta.size))
		return err
	})
	return deltas, err
}

func (d storedDelta) size() int {
	const entryBytes = 128 // with a usual name
	return entryBytes * len(d.Put)
}

func (s session) files(id string, scan func(*sql.Rows) (storedDelta, error)) (deltas []workspace.Delta, err error) {
	const query = `SELECT delta FROM manifests WHERE sandbox = $1 ORDER BY sequence`
	rows, err := collect(s, scan, query, id)
	if err == nil && len(rows) > 0 && rows[0].Base != "" {
		var base []storedDelta // a snapshot's, which is whole
		base, err = collect(s, scan, query, rows[0].Base)
		rows = append(base, rows...)
	}
	for _, row := range rows {
		deltas = append(deltas, workspace.Delta{Put: row.Put, Removed: row.Removed})
	}
	return deltas, err
}

// Variables returns a sandbox's saved ones. Until it has saved its own, they are those of its base.
func (s *Store) Variables(ctx context.Context, b Sandbox) (variables workspace.Variables, err error) {
	err = s.read(ctx, func(db session) (err error) {
		variables, err = db.variables(b.ID, b.Base)
		return err
	})
	return variables, err
}

func (s session) variables(id, base string) (workspace.Variables, error) {
	found, err := collect(s, scanEncoded[workspace.Variables], `SELECT layers FROM variables WHERE sandbox IN ($1, $2) ORDER BY sandbox = $2 LIMIT 1`, id, base)
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

func (s session) putVariables(id string, variables workspace.Variables) error {
	layers, err := encode(variables)
	if err == nil {
		_, err = s.exec(`INSERT INTO variables (sandbox, layers) VALUES ($1, $2) ON CONFLICT (sandbox) DO UPDATE SET layers = excluded.layers`, id, layers)
	}
	return err
}

// deleteContents deletes the manifest and the variables of a sandbox or a snapshot.
func (s session) deleteContents(id string) error {
	_, err := s.exec(deleteDeltas, id)
	if err == nil {
		_, err = s.exec(`DELETE FROM variables WHERE sandbox = $1`, id)
	}
	return err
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
