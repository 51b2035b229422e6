package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

func TestClean(t *testing.T) {
	for given, want := range map[string]string{
		"a": "a", "./a//b/": "a/b", "..a/b..": "..a/b..", `a\..\é b`: `a\..\é b`,
		"": "", ".": "", "/a": "", "..": "", "a/../b": "", "a\x00": "", "\xff": "",
		strings.Repeat("n", 256): "", strings.Repeat("n/", 600): "",
	} {
		if got, err := Clean(given); got != want || (err == nil) != channel.ValidPath(got) {
			t.Errorf("Clean(%.20q) = %q, %v; want %q", given, got, err, want)
		}
	}
}

// specified computes a digest from scratch, as docs/sandboxes.md words it.
func specified(entries map[string]Entry) string {
	var groups [256]string
	for _, path := range slices.Sorted(maps.Keys(entries)) {
		kind := "f"
		if entries[path].Folder {
			kind = "d"
		} else if entries[path].Executable {
			kind = "x"
		}
		groups[sha256.Sum256([]byte(path))[0]] += kind + entries[path].SHA256 + path + "\x00"
	}
	root := sha256.New()
	for _, group := range groups {
		if sum := sha256.Sum256([]byte(group)); group != "" {
			root.Write(sum[:])
		}
	}
	return hex.EncodeToString(root.Sum(nil))
}

func TestEditsAgreeWithTheirDeltas(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := func() string {
		names := make([]string, 1+random.IntN(3))
		for i := range names {
			names[i] = []string{"a", "a.b", "b"}[random.IntN(3)]
		}
		return strings.Join(names, "/")
	}
	m, stored := Load(nil), map[string]Entry{}
	if m.Digest() != EmptyDigest {
		t.Fatalf("an empty workspace's digest is %s", m.Digest())
	}
	for round := range 2000 {
		edit := m.Edit()
		for step := range random.IntN(4) {
			switch from, to, name := path(), path(), fmt.Sprint(round, ".", step); random.IntN(5) {
			case 0:
				edit.Remove(from)
			case 1:
				edit.Move(from, to)
			case 2:
				edit.Put(Entry{Path: from, Folder: true})
			default:
				edit.Put(Entry{Path: from, Size: random.Int64N(9000), SHA256: name, Blob: name, Executable: step == 1})
			}
			m.Digest()
		}
		if random.IntN(4) == 0 {
			edit.Undo()
		}
		store(t, stored, edit.Delta())
		compare(t, m, stored)
	}
}

// store applies a delta as the database does, and checks what it says is freed.
func store(t *testing.T, stored map[string]Entry, delta Delta) {
	t.Helper()
	freed := map[string]bool{}
	for _, entry := range stored {
		freed[entry.Blob] = true
	}
	for _, path := range delta.Removed {
		delete(stored, path)
	}
	for _, entry := range delta.Put {
		stored[entry.Path] = entry
	}
	delete(freed, "")
	for _, entry := range stored {
		delete(freed, entry.Blob)
	}
	if slices.Sort(delta.Freed); !slices.Equal(delta.Freed, slices.Sorted(maps.Keys(freed))) {
		t.Fatalf("freed are %q, want %v", delta.Freed, freed)
	}
}

func compare(t *testing.T, m *Manifest, stored map[string]Entry) {
	t.Helper()
	var (
		footprint int64
		inA       []Entry
	)
	for _, path := range slices.Sorted(maps.Keys(stored)) {
		if footprint += Footprint(stored[path].Size); strings.HasPrefix(path, "a/") {
			inA = append(inA, stored[path])
		}
		if parent := Parent(path); parent != "" && !stored[parent].Folder {
			t.Fatalf("%s is in no folder", path)
		}
	}
	if !maps.Equal(m.entries, stored) || m.Footprint() != footprint || m.Digest() != specified(stored) ||
		!slices.Equal(slices.Collect(m.List("a", "")), inA) {
		t.Fatalf("the manifest %v is not %v", m.entries, stored)
	}
}

func TestBlobs(t *testing.T) {
	blobs := Blobs(t.TempDir() + "/new/sandbox")
	for _, content := range []string{"", "text"} {
		w := blobs.Create()
		if _, err := io.WriteString(w, content); err != nil || w.Close() != nil {
			t.Fatal(err)
		}
		entry := w.Entry("f")
		file, err := blobs.Open(entry.Blob)
		if err != nil {
			t.Fatal(err)
		}
		blobs.Remove(entry.Blob)
		got, err := io.ReadAll(file)
		if file.Close(); err != nil || string(got) != content || entry.SHA256 != fmt.Sprintf("%x", sha256.Sum256(got)) {
			t.Errorf("%q came back as %q, %v, %+v", content, got, err, entry)
		}
	}
	if names, err := blobs.Names(); len(names) > 0 || err != nil {
		t.Errorf("left are %q, %v", names, err)
	}
}
