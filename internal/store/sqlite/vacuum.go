package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

const (
	// vacuumPages is how many free pages one transaction gives back. Fewer are kept for reuse.
	vacuumPages = 256
	// vacuumBatches bounds one round of upkeep.
	vacuumBatches = 16
)

var errMoreToVacuum = errors.New("there are more free pages")

// Rewrite copies the whole database, which from then on can give its free pages back, and empties the log.
func (d dialect) Rewrite(ctx context.Context, db *sql.DB, _ []string) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// The copy may be too large for memory, and for a temporary folder.
	folder := strings.ReplaceAll(filepath.Dir(string(d.log)), "'", "''")
	_, err = conn.ExecContext(ctx, `PRAGMA temp_store = FILE; PRAGMA temp_store_directory = '`+folder+`'; PRAGMA auto_vacuum = INCREMENTAL; VACUUM`)
	_, reset := conn.ExecContext(context.WithoutCancel(ctx), `PRAGMA temp_store_directory = ''; PRAGMA temp_store = MEMORY`)
	var busy bool
	emptied := conn.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, new(int), new(int))
	if busy {
		emptied = errors.New("another process is reading the database")
	}
	return errors.Join(err, reset, emptied)
}

// vacuum gives the disk back the pages that deletions have freed.
func vacuum(db *sql.DB, exclusively func(func())) error {
	ctx := context.Background()
	for range vacuumBatches {
		var free int
		err := db.QueryRowContext(ctx, `SELECT freelist_count * (auto_vacuum > 0) FROM pragma_freelist_count, pragma_auto_vacuum`).Scan(&free)
		if err != nil || free < vacuumPages {
			return err
		}
		exclusively(func() {
			if _, err = db.ExecContext(ctx, fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, vacuumPages)); err == nil {
				_, err = checkpoint(db) // the file shrinks only when all of the log is copied
			}
		})
		if err != nil {
			return err
		}
	}
	return errMoreToVacuum
}
