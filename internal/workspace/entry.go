package workspace

import (
	"strconv"
	"time"
)

// Kind is the type of an entry.
type Kind uint8

// The kinds. Their numbers are stored.
const (
	File Kind = iota
	Folder
	Link
)

// Entry is a file, a folder or a symbolic link. The store encodes it by the
// names of its fields, so none may be renamed without a migration.
type Entry struct {
	Path    string
	Kind    Kind
	Mode    uint32 // the permissions, with the setuid, setgid and sticky bits
	ModTime time.Time
	Target  string // of a link

	Size   int64
	SHA256 string // lower-case hex
	Blob   string // names the content on disk; an empty file needs none
	// Packed says that the blob holds other files too, and this one from Offset.
	Packed bool
	Offset int64
	// Linked says that the file may have other names: the entries with the same Inode.
	Linked bool
	// Metadata is what its uploader attached to a file. It stays on the server, and is in no digest.
	Metadata string
}

// The modes of what is made without one.
const (
	FileMode   = 0o644
	FolderMode = 0o755
	LinkMode   = 0o777
	// ModeBits are all that a Mode can have.
	ModeBits = 0o7777
)

// Inode tells the content of a linked file from that of any other.
func (e Entry) Inode() string { return e.Blob + "@" + strconv.FormatInt(e.Offset, 10) }

// Executable reports whether the entry is a file that its owner may run.
func (e Entry) Executable() bool { return e.Kind == File && e.Mode&0o100 != 0 }

// Footprint is the room that the entry takes in a box, which keeps files and
// long links in whole pages.
func (e Entry) Footprint() int64 {
	const pageSize, shortLink = 4096, 128
	if len(e.Target) >= shortLink {
		return pageSize
	}
	return (min(e.Size, 1<<61) + pageSize - 1) / pageSize * pageSize // a sparse file can have any size
}

// TextBytes is what the entry adds to Usage.Names.
func (e Entry) TextBytes() int64 { return int64(len(e.Path) + len(e.Target) + len(e.Metadata)) }

// Octal spells a mode as the API does.
func Octal(mode uint32) string { return strconv.FormatUint(uint64(mode), 8) }

// Usage is what a set of entries takes, or may take.
type Usage struct {
	Bytes   int64
	Entries int
	// Names counts the bytes of paths, targets and metadata, which the server holds in memory.
	Names int64
}

// Room returns what a sandbox with these limits may hold.
func Room(bytes int64, entries int) Usage {
	return Usage{Bytes: bytes, Entries: entries, Names: max(256*int64(entries), 64<<20)}
}

// Excess names the limit that u is past, or is empty.
func (u Usage) Excess(room Usage) string {
	switch {
	case u.Entries > room.Entries || u.Names > room.Names:
		return ReasonEntries
	case u.Bytes > room.Bytes:
		return ReasonBytes
	}
	return ""
}
