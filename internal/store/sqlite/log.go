package sqlite

import (
	"errors"
	"os"
)

const (
	// A log that writers never leave alone is made to start over at this length.
	restartPages = 2048
	// logBytes is the most of the log's file that is kept when it starts over.
	logBytes = 16 << 20
	// spareBytes is how far the file is kept ahead of the log.
	spareBytes = 2 << 20
	frameBytes = 24 + 4096 // a header and a page
)

// A logFile is the path of a database's write-ahead log. SQLite keeps no lock
// on that file, so it may be opened and closed here.
type logFile string

// flush puts the log on the disk, which a checkpoint does not do while another
// process is reading.
//
// It also pads the file ahead of the pages in use. A commit that makes the file
// longer has to wait for the file system's journal as well as for its own pages.
// SQLite ignores the zeros, and appending cannot overwrite another writer's pages.
func (l logFile) flush(pages int) error {
	file, err := os.OpenFile(string(l), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err == nil {
		zeros := make([]byte, 4096) // a page at a time, or the kernel caches and rewrites them in larger pieces
		for size := info.Size(); err == nil && size < min(int64(pages)*frameBytes+spareBytes, logBytes); size += int64(len(zeros)) {
			_, err = file.Write(zeros) // on a full disk the log does without
		}
	}
	return errors.Join(file.Sync(), file.Close())
}
