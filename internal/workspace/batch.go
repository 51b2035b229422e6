package workspace

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"io"
)

// A disk takes far longer over many files than over their bytes. So past the
// first few of a batch, small files are packed, one after another, into shared
// blobs. A pack stays while any file in it does, which is why it is small too.
const (
	unpacked     = 256
	largestSmall = 16 << 10
	largestPack  = 64 << 10
)

// A Batch stores the contents of many files, one at a time.
type Batch struct {
	Blobs Blobs

	files int
	made  []string
	pack  *Writer
}

// Store returns where the Size bytes of a file go. Closing that makes the entry name them.
func (b *Batch) Store(file *Entry) io.WriteCloser {
	b.files++
	return &stored{batch: b, file: file, packed: b.files > unpacked && file.Size > 0 && file.Size <= largestSmall}
}

type stored struct {
	batch  *Batch
	file   *Entry
	packed bool
	small  []byte
	blob   *Writer
}

func (s *stored) Write(p []byte) (int, error) {
	if s.packed {
		s.small = append(s.small, p...)
		return len(p), nil
	}
	if s.blob == nil {
		s.blob = s.batch.Blobs.Create()
	}
	return s.blob.Write(p)
}

func (s *stored) Close() error {
	if s.blob != nil {
		s.blob.Describe(s.file)
		s.batch.note(s.blob)
		return s.blob.Close()
	}
	sum := sha256.Sum256(s.small)
	s.file.Size, s.file.SHA256 = int64(len(s.small)), hex.EncodeToString(sum[:])
	if len(s.small) == 0 {
		return nil
	}
	return s.batch.addToPack(s.file, s.small)
}

func (b *Batch) addToPack(file *Entry, content []byte) (err error) {
	if b.pack != nil && b.pack.size+file.Size > largestPack {
		err = b.Close()
	}
	if b.pack == nil {
		b.pack = b.Blobs.Create()
	}
	file.Packed, file.Offset = true, b.pack.size
	_, failed := b.pack.Write(content)
	file.Blob = b.pack.name
	return cmp.Or(err, failed)
}

func (b *Batch) note(blob *Writer) {
	if blob.name != "" {
		b.made = append(b.made, blob.name)
	}
}

// Close ends the pack that is being filled. It may be called again.
func (b *Batch) Close() error {
	pack := b.pack
	if pack == nil {
		return nil
	}
	b.pack = nil
	b.note(pack)
	return pack.Close()
}

// Made names the blobs of a batch that is closed.
func (b *Batch) Made() []string { return b.made }
