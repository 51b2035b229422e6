package workspace

import (
	"archive/tar"
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
)

// ErrBadArchive is wrapped by the errors that are the archive's own fault.
var ErrBadArchive = errors.New("the archive cannot be used")

// A LimitError names the limit that an archive is past.
type LimitError struct{ Limit string }

func (e *LimitError) Error() string { return "the archive is past limits." + e.Limit }

// ReadArchive reads a tar, plain or gzipped, and stores its files in a batch.
// It returns changes whose paths are relative to wherever it is unpacked.
// admit may refuse each member before it is kept.
func ReadArchive(archive io.Reader, batch *Batch, room Usage, admit func(Change) error) (members []Change, err error) {
	buffered := bufio.NewReaderSize(archive, 64<<10)
	if magic, _ := buffered.Peek(2); string(magic) != "\x1f\x8b" {
		archive = buffered
	} else if archive, err = gzip.NewReader(buffered); err != nil {
		return nil, badArchive(err)
	}
	// Headers and padding are bounded too, or a small gzip could be read for ever.
	const headers = 4096
	bounded := &io.LimitedReader{R: archive, N: room.Bytes + 2*room.Names + headers*int64(room.Entries) + 1<<20}
	var used Usage
	for reader := tar.NewReader(bounded); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			if _, err = io.Copy(io.Discard, bounded); err == nil && bounded.N > 0 { // to reach gzip's checksum
				return members, nil
			}
		}
		switch {
		case bounded.N <= 0:
			return members, &LimitError{ReasonBytes}
		case err != nil:
			return members, badArchive(err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		member, err := memberOf(header)
		if err != nil {
			return members, fmt.Errorf("%w: %.80q: %w", ErrBadArchive, header.Name, err)
		}
		used = Usage{used.Bytes + member.Footprint(), used.Entries + 1, used.Names + int64(len(member.Path)+len(member.Target))}
		if limit := used.Excess(Usage{room.Bytes, room.Entries + 1, room.Names}); limit != "" { // one may be the folder itself
			return members, &LimitError{limit}
		}
		if err := admit(member); err != nil {
			return members, err
		}
		if member.HasContent() {
			blob := batch.Store(&member.Entry)
			_, err = io.Copy(blob, memberReader{reader})
			err = cmp.Or(err, blob.Close())
		}
		if members = append(members, member); err != nil {
			return members, err
		}
	}
}

func badArchive(err error) error {
	return fmt.Errorf("%w: it is not a whole tar file: %w", ErrBadArchive, err)
}

// memberReader tells the archive's failures from the disk's.
type memberReader struct{ io.Reader }

func (r memberReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // io.Copy knows the end by this very value
		err = badArchive(err)
	}
	return n, err
}

func memberOf(header *tar.Header) (member Change, err error) {
	member.Entry = Entry{Mode: uint32(header.Mode & ModeBits), ModTime: header.ModTime.UTC()}
	if member.Path, err = memberPath(header.Name); err != nil {
		return member, err
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		member.Size = header.Size
	case tar.TypeDir:
		member.Kind = Folder
	case tar.TypeSymlink:
		if member.Kind, member.Mode, member.Target = Link, LinkMode, header.Linkname; !ValidTarget(member.Target) {
			err = errors.New("the link's target is empty or too long")
		}
	case tar.TypeLink:
		member.Op = HardLink
		member.Target, err = memberPath(header.Linkname)
	default:
		err = errors.New("a sandbox keeps only files, folders and links")
	}
	if err == nil && member.Path == Root && member.Kind != Folder {
		err = errors.New("it has no name")
	}
	return member, err
}

func memberPath(name string) (string, error) {
	if strings.HasPrefix(name, "/") {
		return "", errors.New("a path in an archive must be relative")
	}
	return Clean(name)
}

// WriteArchive writes entries from below a folder as a tar. Each must come after its parent.
func WriteArchive(to io.Writer, folder string, entries []Entry, blobs Blobs) error {
	buffered := bufio.NewWriterSize(to, 64<<10)
	archive, written := tar.NewWriter(buffered), map[string]string{}
	for _, entry := range entries {
		header := &tar.Header{Name: Relative(entry.Path, folder), Mode: int64(entry.Mode), ModTime: entry.ModTime, Format: tar.FormatPAX}
		switch first, linked := written[entry.Inode()]; {
		case entry.Kind == Folder:
			header.Typeflag, header.Name = tar.TypeDir, path.Clean(header.Name)+"/"
		case entry.Kind == Link:
			header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Target
		case linked:
			header.Typeflag, header.Linkname = tar.TypeLink, first
		default:
			if header.Typeflag, header.Size = tar.TypeReg, entry.Size; entry.Linked {
				written[entry.Inode()] = header.Name
			}
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if header.Size > 0 {
			if err := copyBlob(archive, blobs, entry); err != nil {
				return err
			}
		}
	}
	return cmp.Or(archive.Close(), buffered.Flush())
}

func copyBlob(to io.Writer, blobs Blobs, file Entry) error {
	blob, err := blobs.Content(file)
	if err != nil {
		return err
	}
	defer blob.Close()
	_, err = io.Copy(to, blob)
	return err
}
