package store

import (
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Contents is what a view needs from the disk, and what it has.
type Contents struct {
	// Blobs has the least size of each, by FOLDER/NAME.
	Blobs map[string]int64
	// Live has the sandboxes with an interpreter, each with the last receipt of its chain.
	Live                           map[string]Receipt
	Sandboxes, Snapshots, Receipts int
}

// These become paths, so a database that came from elsewhere must not be able to name any other.
var (
	folderName = regexp.MustCompile(`^[0-9a-f]{1,64}$`)
	blobName   = regexp.MustCompile(`^[0-9a-f]{1,64}/[0-9A-Za-z]{1,64}$`)
)

// Contents leaves out the blobs of snapshots that were not listed at a time, but for those that sandboxes share.
func (v *View) Contents(at time.Time) (c Contents, err error) {
	c = Contents{Blobs: map[string]int64{}, Live: map[string]Receipt{}}
	if err := v.db.row(`SELECT count(*) FROM ledger`, nil, &c.Receipts); err != nil {
		return c, err
	}
	if v.Version == 1 { // the first release had a row for each file, and no snapshots or variables
		err = v.db.each(`SELECT sandbox, blob, size FROM files`, nil, func(rows *sql.Rows) error {
			var id, blob string
			var size int64
			if err := rows.Scan(&id, &blob, &size); err != nil {
				return err
			}
			return c.need(id, blob, size)
		})
		if err == nil {
			err = v.db.row(`SELECT count(*) FROM sandboxes`, nil, &c.Sandboxes)
		}
		return c, err
	}
	type folder struct {
		id, base        string
		sandbox, wanted bool
	}
	var folders []folder
	err = v.db.each(`SELECT id, base, TRUE, TRUE FROM sandboxes UNION ALL SELECT id, '', FALSE, listed AND expires_at > $1 FROM snapshots`,
		[]any{millis(at)}, func(rows *sql.Rows) error {
			var f folder
			err := rows.Scan(&f.id, &f.base, &f.sandbox, &f.wanted)
			folders = append(folders, f)
			return err
		})
	for i := 0; err == nil && i < len(folders); i++ {
		switch f := folders[i]; {
		case !folderName.MatchString(f.id):
			err = fmt.Errorf("%.80q is not an id", f.id)
		case f.sandbox:
			c.Sandboxes++
			err = c.needFolder(v.db, f.id, f.base)
		case f.wanted:
			c.Snapshots++
			err = c.needFolder(v.db, f.id, "")
		}
	}
	if err == nil {
		err = v.db.each(`SELECT blob FROM answers WHERE blob LIKE '%/%'`, nil, func(*sql.Rows) error { return fmt.Errorf("an answer's name %w", ErrInvalid) })
	}
	if err != nil {
		return c, err
	}
	return c, v.db.each(selectReceipts+`sandbox <> '' AND (sandbox, sequence) IN (SELECT id, sequence FROM sandboxes WHERE live)`, nil, func(rows *sql.Rows) error {
		last, err := scanReceipt(rows)
		c.Live[last.Sandbox] = last
		return err
	})
}

func (c *Contents) needFolder(db session, id, base string) error {
	deltas, err := db.files(id, scanEncoded[storedDelta])
	if err != nil {
		return fmt.Errorf("the files of %s: %w", id, err)
	}
	variables, err := db.variables(id, base)
	if err != nil {
		return fmt.Errorf("the variables of %s: %w", id, err)
	}
	files := workspace.Load(deltas...).Whole().Put
	for _, layer := range variables {
		files = append(files, workspace.Entry{Blob: layer.Blob, Size: layer.Size})
	}
	for _, file := range files {
		if err := c.need(id, file.Blob, file.Offset+file.Size); err != nil {
			return err
		}
	}
	return nil
}

func (c *Contents) need(folder, blob string, size int64) error {
	if blob == "" {
		return nil
	}
	if !strings.Contains(blob, "/") { // else it is a snapshot's
		blob = folder + "/" + blob
	}
	if !blobName.MatchString(blob) {
		return fmt.Errorf("%.80q is not a blob's name", blob)
	}
	c.Blobs[blob] = max(c.Blobs[blob], size)
	return nil
}
