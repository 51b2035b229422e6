//go:build linux

// Package backup copies all that a server keeps into one file while the server runs, and back.
//
// The file is a gzipped tar, with these entries in this order:
//
//	sealbox-backup.json           a header
//	database/N.json               the rows of one moment, as store.Rows
//	keys/NAME                     the signing keys, and the database's key
//	data/workspaces/FOLDER/NAME   the blobs that those rows name
//	data/answers/PERIOD/NAME      the answers to idempotency keys
//	environments/...              the named environments
//	end.json                      a trailer, with the digest of all entries before it
package backup

import (
	"archive/tar"
	"fmt"
	"hash"
	"time"
)

const (
	format = 1

	headerName  = "sealbox-backup.json"
	trailerName = "end.json"

	databaseDir     = "database"
	keysDir         = "keys"
	workspacesDir   = "data/workspaces"
	answersDir      = "data/answers"
	environmentsDir = "environments"
)

type header struct {
	Format  int       `json:"format"`
	Schema  int       `json:"schema"`
	TakenAt time.Time `json:"taken_at"`
}

type trailer struct {
	SHA256 string   `json:"sha256"`
	Lost   []string `json:"lost,omitempty"` // blobs that the original lacked too
}

// A Summary says what a backup has.
type Summary struct {
	TakenAt                                      time.Time
	Sandboxes, Snapshots, Receipts, Environments int
	// Unsaved lists the memory sandboxes that had newer variables than their saved ones.
	Unsaved []string
	// Damaged lists the sandboxes and snapshots that lacked some content on the server's own disk.
	Damaged []string
}

// digestEntry adds to a sum all of an entry that a restore heeds. Its content follows.
func digestEntry(sum hash.Hash, h *tar.Header) {
	fmt.Fprintf(sum, "%c %q %q %o %d %d\n", h.Typeflag, h.Name, h.Linkname, h.Mode, h.Size, h.ModTime.UnixNano())
}
